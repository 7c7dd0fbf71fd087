//! States each collective as exchanges of bytes, and the arithmetic around them. Sums are thus compiled code, which
//! adds in the order of the group: their bits do not depend on how the bytes travel.

use super::{EXCHANGE, OWN};
use crate::build::{Builder, ints};
use crate::sums::is_narrow_sum;
use cwise_ir::{Attr, Attrs, Dense, Elem, Error, NewOp, Op, Result, TensorType, Type, Value, ensure};
use cwise_stablehlo::attrs;
use cwise_stablehlo::sharding::{self, Pattern};

/// From this many elements on, each member of a group sums a part and hands it round, where it would else sum all.
const LONG: i64 = 4096;
/// In a larger group, that would take too many ops to write out.
const MOST_SHARING: usize = 64;

/// Device `d` is partition `d % partitions` of replica `d / partitions`.
#[derive(Clone, Copy)]
pub struct Grid {
    pub replicas: usize,
    pub partitions: usize,
}

type Groups = [Vec<usize>];

impl Grid {
    pub fn devices(self) -> usize {
        self.replicas * self.partitions
    }
}

impl Builder<'_> {
    /// For each device, the value of its number.
    pub(super) fn own(&mut self, values: &[Value]) -> Result<Value> {
        if values.iter().all(|&value| value == values[0]) { Ok(values[0]) } else { self.plain(OWN, values) }
    }

    fn own_number(&mut self, grid: Grid, elem: Elem, number: impl Fn(usize) -> usize) -> Result<Value> {
        let each =
            (0..grid.devices()).map(|device| self.splat(&Type::tensor([], elem), number(device) as u64));
        let each = each.collect::<Result<Vec<_>>>()?;
        self.own(&each)
    }

    pub(super) fn exchange(&mut self, pattern: Pattern, x: Value, groups: &Groups) -> Result<Value> {
        let shape = [groups.len(), groups.first().map_or(2, Vec::len)].map(|size| size as i64);
        let table = Dense::from_bits(Elem::I64, &shape, groups.concat().into_iter().map(|id| id as u64));
        let attrs = [("pattern", Attr::Str(pattern.name().into())), ("replica_groups", Attr::Dense(table))];
        self.op(EXCHANGE, &[x], attrs.into_iter().collect(), None)
    }

    /// Joins the rows of `x` along their dimension `d`.
    fn merge(&mut self, x: Value, d: usize) -> Result<Value> {
        let mut dims = self.dims(x)?;
        let (rows, mut order) = (dims.remove(0), Vec::from_iter(1..=dims.len() as i64));
        ensure!(d < dims.len(), "its operand has no dimension {d}");
        order.insert(d, 0);
        dims[d] = dims[d].saturating_mul(rows);
        let moved = self.transpose(x, order)?;
        self.reshape(moved, &dims)
    }

    /// Cuts dimension `d` into equal parts, which become rows.
    fn divide(&mut self, x: Value, d: usize, parts: usize) -> Result<Value> {
        let mut dims = self.dims(x)?;
        dims.splice(d..=d, [parts as i64, self.part_size(x, d, parts)?]);
        let order = [d as i64].into_iter().chain((0..dims.len() as i64).filter(|&other| other != d as i64));
        let parted = self.reshape(x, &dims)?;
        self.transpose(parted, order.collect())
    }

    pub(super) fn gather_along(&mut self, x: Value, groups: &Groups, d: usize) -> Result<Value> {
        let rows = self.exchange(Pattern::Gather, x, groups)?;
        self.merge(rows, d)
    }

    /// The devices that take part together, as the specification numbers them.
    fn groups(&self, grid: Grid, op: Op, kind: &str) -> Result<Vec<Vec<usize>>> {
        let (attrs, Grid { replicas, partitions }) = (self.graph.attrs(op), grid);
        let mut listed: Vec<Vec<usize>> = match attrs::CollectivePermute(attrs).source_target_pairs() {
            Some(pairs) => {
                pairs.bits().chunks(2).map(|pair| pair.iter().map(|&id| id as usize).collect()).collect()
            }
            None => sharding::groups(self.graph, attrs)?,
        };
        let only_moves = matches!(kind, "all_to_all" | "collective_permute" | "collective_broadcast");
        let (has_channel, is_global) =
            (sharding::channel(attrs)? > 0, attrs.get("use_global_device_ids").is_some());
        // What the listed numbers count, with their stride, and the offset of each repetition of the groups.
        let (noun, count, stride, offsets) = match () {
            _ if has_channel && only_moves => {
                ("partition", partitions, 1, Vec::from_iter((0..replicas).map(|r| r * partitions)))
            }
            _ if has_channel && is_global => ("device", grid.devices(), 1, vec![0]),
            _ => ("replica", replicas, partitions, (0..partitions).collect()),
        };
        if let Some(id) = listed.iter().flatten().find(|&&id| id >= count) {
            let error = Error::new(format!(
                "{} involves {noun} {id}, but the program has {count}",
                self.graph.name(op)
            ));
            return Err(error
                .help("write the parallel part with shard_map, or state `mhlo.num_replicas` on the module"));
        }
        listed.retain(|group| !group.is_empty());
        if listed.is_empty() && kind != "collective_permute" {
            listed.push((0..count).collect());
        }
        let repeats = |group: &Vec<usize>| {
            let each =
                offsets.iter().map(|offset| Vec::from_iter(group.iter().map(|id| id * stride + offset)));
            if has_channel && !only_moves { vec![each.flatten().collect()] } else { each.collect() }
        };
        Ok(listed.iter().flat_map(repeats).collect())
    }

    /// What stands for a collective's results.
    pub(super) fn collective(&mut self, grid: Grid, op: Op) -> Result<Vec<Value>> {
        let (name, operands) = (self.graph.name(op).clone(), self.graph.operands(op).to_vec());
        let (kind, stated) =
            (name.trim_start_matches("stablehlo."), self.graph.types(self.graph.results(op)));
        let groups = match kind {
            "replica_id" => return Ok(vec![self.own_number(grid, Elem::UInt(32), |d| d / grid.partitions)?]),
            "partition_id" => {
                return Ok(vec![self.own_number(grid, Elem::UInt(32), |d| d % grid.partitions)?]);
            }
            "cwise.each" => {
                let (found, count) = (stated.len(), grid.devices());
                ensure!(found == count, "it has {found} results, but the program has {count} devices");
                let rows = self.exchange(Pattern::Gather, operands[0], &[(0..count).collect()])?;
                return (0..count).map(|device| self.row(rows, device)).collect();
            }
            _ => self.groups(grid, op, kind)?,
        };
        if kind == "collective_permute" {
            return Ok(vec![self.exchange(Pattern::Shift, operands[0], &groups)?]);
        }
        let mut sizes = Vec::from_iter(groups.iter().map(Vec::len));
        sizes.sort_unstable();
        sizes.dedup();
        let mut results = vec![];
        for (i, ty) in stated.iter().enumerate() {
            // A device that is in no group gets zeros.
            let mut each = vec![self.splat(ty, 0)?; grid.devices()];
            for &size in &sizes {
                let alike = Vec::from_iter(groups.iter().filter(|group| group.len() == size).cloned());
                let result = self.within(grid, op, kind, i, &alike)?;
                super::check_stated(self.graph, self.graph.results(op)[i], result)?;
                alike.concat().into_iter().for_each(|device| each[device] = result);
            }
            results.push(self.own(&each)?);
        }
        Ok(results)
    }

    /// Result number `i`, for the members of groups of one size.
    fn within(&mut self, grid: Grid, op: Op, kind: &str, i: usize, groups: &Groups) -> Result<Value> {
        let (attrs, size) = (self.graph.attrs(op).clone(), groups[0].len());
        let (mut x, ty) = (self.graph.operands(op)[i], self.graph.ty(self.graph.results(op)[i]).clone());

        if let Some(wide) = ty.as_tensor().filter(|wide| Some(wide.elem) != self.graph.ty(x).elem()) {
            let wide = Type::Tensor(TensorType { dims: Some(self.dims(x)?), ..wide.clone() }.into());
            x = self.op("stablehlo.convert", &[x], Attrs::default(), Some(wide))?;
        }
        let mut places = vec![0; grid.devices()];
        groups
            .iter()
            .flat_map(|group| group.iter().enumerate())
            .for_each(|(place, &device)| places[device] = place);
        match kind {
            "all_gather" => self.gather_along(x, groups, attrs::AllGather(&attrs).all_gather_dim() as usize),
            "all_to_all" => {
                let parts = self.divide(x, attrs::AllToAll(&attrs).split_dimension() as usize, size)?;
                let dealt = self.exchange(Pattern::Deal, parts, groups)?;
                self.merge(dealt, attrs::AllToAll(&attrs).concat_dimension() as usize)
            }
            "reduce_scatter" if size <= MOST_SHARING => {
                self.reduce_part(op, x, groups, attrs::ReduceScatter(&attrs).scatter_dimension() as usize)
            }
            "reduce_scatter" => {
                let total = self.reduce_all(op, x, groups)?;
                let parts = places.iter().map(|&place| {
                    self.part(total, attrs::ReduceScatter(&attrs).scatter_dimension() as usize, place, size)
                });
                let parts = parts.collect::<Result<Vec<_>>>()?;
                self.own(&parts)
            }
            "collective_broadcast" => {
                let (rows, mut sizes) = (self.exchange(Pattern::Gather, x, groups)?, self.dims(x)?);
                let (root, zero) = (self.root(op, i)?, self.splat(&Type::tensor([], Elem::I32), 0)?);
                let operands = [vec![rows, root], vec![zero; sizes.len()]].concat();
                sizes.insert(0, 1);
                let row = self.op(
                    "stablehlo.dynamic_slice",
                    &operands,
                    Attrs::default().with("slice_sizes", ints(sizes)),
                    None,
                )?;
                self.row(row, 0)
            }
            "collective_reduce" => {
                let (total, zeros, root) =
                    (self.reduce_all(op, x, groups)?, self.splat(&ty, 0)?, self.root(op, i)?);
                let place = self.own_number(grid, Elem::I32, |device| places[device])?;
                let is_root = self.compare(place, "EQ", root)?;
                self.plain("stablehlo.select", &[is_root, total, zeros])
            }
            _ => self.reduce_all(op, x, groups),
        }
    }

    /// The place in its group of the device that sends or gets operand number `i`.
    fn root(&mut self, op: Op, i: usize) -> Result<Value> {
        match self
            .graph
            .operands(op)
            .last()
            .filter(|_| self.graph.attrs(op).get("has_dynamic_root").is_some())
        {
            Some(&roots) => self.row(roots, i),
            None => self.splat(&Type::tensor([], Elem::I32), 0),
        }
    }

    fn reduce_part(&mut self, op: Op, x: Value, groups: &Groups, d: usize) -> Result<Value> {
        let parts = self.divide(x, d, groups[0].len())?;
        let dealt = self.exchange(Pattern::Deal, parts, groups)?;
        self.combine(op, dealt)
    }

    fn reduce_all(&mut self, op: Op, x: Value, groups: &Groups) -> Result<Value> {
        let (dims, size) = (self.dims(x)?, groups[0].len());
        let count: i64 = dims.iter().product();
        if count < LONG || size > MOST_SHARING {
            let rows = self.exchange(Pattern::Gather, x, groups)?;
            return self.combine(op, rows);
        }
        let flat = self.reshape(x, &[count])?;
        let filler = self.slice(flat, 0, 0..(-count).rem_euclid(size as i64))?;
        let even = self.join(&[flat, filler][..if count % size as i64 == 0 { 1 } else { 2 }], 0)?;
        let part = self.reduce_part(op, even, groups, 0)?;
        let total = self.gather_along(part, groups, 0)?;
        let total = self.slice(total, 0, 0..count)?;
        self.reshape(total, &dims)
    }

    /// Combines the rows in order with the op's body, or adds them if it has none.
    fn combine(&mut self, op: Op, rows: Value) -> Result<Value> {
        let is_sum = self.graph.regions(op).is_empty() || is_narrow_sum(self.graph, self.graph.body(op), 0);
        match self.graph.ty(rows).elem() {
            Some(narrow) if is_sum && narrow.is_narrow_float() => {
                let terms = self.convert(rows, Elem::F32)?;
                let total = self.fold_rows(None, terms)?;
                self.convert(total, narrow)
            }
            _ => self.fold_rows(Some(op).filter(|&op| !self.graph.regions(op).is_empty()), rows),
        }
    }

    /// Folds with the body of an op, or else adds.
    fn fold_rows(&mut self, op: Option<Op>, rows: Value) -> Result<Value> {
        let mut total = self.row(rows, 0)?;
        for row in 1..self.dims(rows)?[0] as usize {
            let operands = vec![total, self.row(rows, row)?];
            let mut new = NewOp::new("stablehlo.add", operands, self.graph.types(&[total]));
            if let Some(inner) = op.and_then(|op| cwise_stablehlo::applied_op(self.graph, op)) {
                new.name = self.graph.name(inner).clone();
                new.attrs = self.graph.attrs(inner).clone();
            } else if let Some(op) = op {
                new.name = "stablehlo.map".into();
                new.attrs.set("dimensions", ints(0..self.dims(total)?.len() as i64));
                let body = self.graph.copy_block(None, self.graph.body(op), &mut Default::default());
                new.regions.push(vec![body]);
            }
            total = self.add(new)[0];
        }
        Ok(total)
    }
}
