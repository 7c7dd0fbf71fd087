//! Meshes of devices, and how tensors and collectives are spread over them.

use cwise_ir::text::Parser;
use cwise_ir::{Attr, Attrs, Elem, Error, Graph, Name, Result, bail, ensure};
use std::sync::Arc;

/// Each device's share of the work is written out, so their number is limited.
pub const MAX_DEVICES: i64 = 1024;

/// How a `cwise.exchange` moves bytes. A device to which nothing is sent gets zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    /// Row `i` of the result is the operand of member `i` of the group.
    Gather,
    /// Row `i` of member `j`'s result is row `j` of member `i`'s operand.
    Deal,
    /// The groups are pairs, and the second of each gets the operand of the first.
    Shift,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        ["gather", "deal", "shift"][self as usize]
    }

    pub fn of(attrs: &Attrs) -> Result<Pattern> {
        let mut all = [Pattern::Gather, Pattern::Deal, Pattern::Shift].into_iter();
        all.find(|pattern| attrs.str("pattern") == Some(pattern.name()))
            .ok_or_else(|| Error::new("`pattern` must be gather, deal or shift"))
    }
}

/// One digit of a device's number.
#[derive(Clone, Copy, PartialEq)]
pub struct Axis {
    stride: usize,
    size: usize,
}

/// The axes that cut something into parts, the most significant first.
#[derive(Clone, Default)]
pub struct Axes(Vec<Axis>, Places);

/// Where each device is in a mesh that has its own order of them.
type Places = Option<Arc<[usize]>>;

/// Whether these can cut the dimensions of one array: every combination of parts is then on some device.
pub fn are_independent(cuts: &[Axes], devices: usize) -> bool {
    let shards = cuts.iter().map(Axes::parts).fold(1, usize::saturating_mul);
    if cuts.iter().filter(|axes| axes.parts() > 1).count() <= 1 {
        return true;
    }
    let mut numbers = Vec::from_iter((0..devices).map(|device| shard_number(cuts, device)));
    numbers.sort_unstable();
    devices.is_multiple_of(shards)
        && numbers.iter().enumerate().all(|(at, &number)| number == at / (devices / shards))
}

/// The number of a device's shard, in row-major order.
pub fn shard_number(cuts: &[Axes], device: usize) -> usize {
    cuts.iter()
        .fold(0, |number, axes| number.saturating_mul(axes.parts()).saturating_add(axes.part_of(device)))
}

impl Axes {
    pub fn parts(&self) -> usize {
        self.0.iter().fold(1, |parts, axis| parts.saturating_mul(axis.size))
    }

    /// Which part a device has.
    pub fn part_of(&self, device: usize) -> usize {
        let place = self.1.as_ref().and_then(|places| places.get(device).copied()).unwrap_or(device);
        self.0.iter().fold(0, |part, axis| part * axis.size + place / axis.stride % axis.size)
    }

    /// Whether both give each device the same part.
    pub fn agrees(&self, other: &Axes, devices: usize) -> bool {
        self.parts() == other.parts()
            && (0..devices).all(|device| self.part_of(device) == other.part_of(device))
    }

    /// The lists of devices that hold the parts of one whole.
    pub fn groups(&self, devices: usize) -> Vec<Vec<usize>> {
        let firsts = (0..devices).filter(|&device| self.part_of(device) == 0);
        firsts.map(|first| (0..self.parts()).map(|part| self.holder(first, part)).collect()).collect()
    }

    /// The device that has `part`, and is otherwise placed as `device` is.
    fn holder(&self, mut device: usize, mut part: usize) -> usize {
        for axis in self.0.iter().rev() {
            device = device - device / axis.stride % axis.size * axis.stride + part % axis.size * axis.stride;
            part /= axis.size;
        }
        device
    }
}

struct Mesh(Vec<(Name, usize)>, Places);

impl Mesh {
    /// Devices that exchange anything know each other by their places.
    fn check_in_order(&self) -> Result<()> {
        ensure!(self.1.is_none(), "a mesh with its own order of devices is not supported");
        Ok(())
    }

    fn devices(&self) -> usize {
        self.0.iter().map(|(_, size)| size).product()
    }

    /// Reads `@name`, or a mesh in place in the spelling of either dialect.
    fn parse(parser: &mut Parser, graph: &Graph) -> Result<Mesh> {
        if parser.peek() == b'@' {
            let name = parser.symbol()?;
            let Some(Attr::Opaque(text)) = graph.symbol(&name).and_then(|op| graph.attrs(op).get("mesh"))
            else {
                bail!("there is no mesh called {name:?}")
            };
            return Parser::over(text, Mesh::parse_axes);
        }
        Mesh::parse_axes(parser)
    }

    fn parse_axes(parser: &mut Parser) -> Result<Mesh> {
        let is_core = parser.eat("#stablehlo.mesh");
        _ = is_core || parser.eat("#sdy.mesh") || parser.eat("mesh");
        expect(parser, if is_core { "< axes =" } else { "<" })?;
        let axis = |parser: &mut Parser| {
            if is_core {
                parser.eat("#stablehlo.mesh_axis");
                expect(parser, "< name =")?;
            }
            let name = parser.string()?;
            expect(parser, if is_core { ", size =" } else { "=" })?;
            let size = parser.int()?;
            if is_core { parser.expect(">") } else { Ok(()) }.map(|()| (name, size))
        };
        let axes = if parser.peek() == b'[' { parser.list("[", "]", axis)? } else { vec![] };
        let devices = axes.iter().fold(1i64, |all, (_, size)| all.saturating_mul(*size.max(&0)));
        ensure!((1..=MAX_DEVICES).contains(&devices), "a mesh must have from 1 to {MAX_DEVICES} devices");
        let mut places = None;
        if parser.eat(",") {
            expect(parser, "device_ids =")?;
            let ids = parser.ints()?;
            let mut order = Vec::from_iter(0..ids.len());
            order.sort_by_key(|&place| ids[place]);
            let is_complete = order.iter().map(|&place| ids[place]).eq(0..devices);
            ensure!(is_complete || devices == 1, "a mesh must list each of its devices once");
            places = (devices > 1 && !ids.is_sorted()).then(|| order.into());
        }
        parser.expect(">")?;
        Ok(Mesh(axes.into_iter().map(|(name, size)| (name, size as usize)).collect(), places))
    }

    /// The axis of this name, or the part of it that `(before)size` picks if that is next.
    fn axis(&self, name: &str, parser: &mut Parser) -> Result<Axis> {
        let Some(at) = self.0.iter().position(|(other, _)| &**other == name) else {
            bail!("the mesh has no axis {name:?}")
        };
        let whole =
            Axis { stride: self.0[at + 1..].iter().map(|(_, size)| size).product(), size: self.0[at].1 };
        if !parser.eat("(") {
            return Ok(whole);
        }
        let (before, (), size) = (parser.int()? as usize, parser.expect(")")?, parser.int()? as usize);
        ensure!(whole.size.is_multiple_of(before.saturating_mul(size)), "the axis {name:?} has no such part");
        Ok(Axis { stride: whole.stride * whole.size / (before * size), size })
    }

    /// Refuses axes that overlap, which would count devices that do not exist.
    fn distinct(axes: Vec<Axis>) -> Result<Axes> {
        let apart = |a: &Axis, b: &Axis| {
            [(a, b), (b, a)].iter().any(|(a, b)| b.stride.is_multiple_of(a.stride * a.size))
        };
        let axes: Vec<Axis> = axes.into_iter().filter(|axis| axis.size > 1).collect();
        ensure!(
            (0..axes.len()).all(|i| axes[..i].iter().all(|other| apart(other, &axes[i]))),
            "a mesh axis is used twice"
        );
        Ok(Axes(axes, None))
    }
}

fn expect(parser: &mut Parser, tokens: &str) -> Result<()> {
    tokens.split(' ').try_for_each(|token| parser.expect(token))
}

fn text<'a>(attrs: &'a Attrs, name: &str) -> Result<&'a str> {
    match attrs.get(name) {
        Some(Attr::Opaque(text)) => Ok(text),
        _ => Err(Error::new(format!("the attribute `{name}` is missing or of the wrong kind"))),
    }
}

/// How an `sdy.manual_computation` cuts each dimension of its operands and its results.
pub struct Manual {
    pub devices: usize,
    pub inputs: Vec<Vec<Axes>>,
    pub outputs: Vec<Vec<Axes>>,
}

impl Manual {
    pub fn read(graph: &Graph, attrs: &Attrs) -> Result<Manual> {
        let manual = Parser::over(text(attrs, "manual_axes")?, |parser| {
            expect(parser, "#sdy < manual_axes")?;
            parser.list("{", "}", Parser::string)
        })?;
        let mut devices = None;
        let mut sharding = |parser: &mut Parser| {
            let (mesh, sharding) = sharding(parser, graph, Some(&manual))?;
            mesh.check_in_order()?;
            let count = mesh.devices();
            ensure!(count == 1 || *devices.get_or_insert(count) == count, "its meshes differ in size");
            Ok(sharding.cuts)
        };
        let mut shardings = |name: &str| {
            Parser::over(text(attrs, name)?, |parser| {
                expect(parser, "#sdy.sharding_per_value <")?;
                parser.list("[", "]", &mut sharding)
            })
        };
        let (inputs, outputs) = (shardings("in_shardings")?, shardings("out_shardings")?);
        Ok(Manual { devices: devices.unwrap_or(1), inputs, outputs })
    }
}

/// What an annotation says of a tensor.
pub struct Sharding {
    /// For each dimension.
    pub cuts: Vec<Axes>,
    /// For each dimension, whether the compiler may cut it further.
    pub is_open: Vec<bool>,
    /// Those that it must not use for that.
    pub replicated: Axes,
}

/// Reads a `#sdy.sharding`, or each item of a `#sdy.sharding_per_value`.
pub fn shardings(graph: &Graph, text: &str) -> Result<Vec<Sharding>> {
    let one = |parser: &mut Parser| sharding(parser, graph, None).map(|(_, sharding)| sharding);
    match text.strip_prefix("#sdy.sharding_per_value<") {
        Some(list) => Parser::over(list, |parser| parser.list("[", "]", one)),
        None => Parser::over(text.trim_start_matches("#sdy.sharding"), |parser| Ok(vec![one(parser)?])),
    }
}

/// Reads `<@mesh, [{"a"}, {}]>`.
fn sharding(parser: &mut Parser, graph: &Graph, manual: Option<&[Name]>) -> Result<(Mesh, Sharding)> {
    let ((), mesh, ()) = (parser.expect("<")?, Mesh::parse(parser, graph)?, parser.expect(",")?);
    let dims = parser.list("[", "]", |parser| dimension(parser, &mesh, manual))?;
    let (cuts, is_open): (Vec<Axes>, _) = dims.into_iter().unzip();
    Mesh::distinct(cuts.iter().flat_map(|axes| axes.0.clone()).collect())?;
    let mut replicated = Axes::default();
    while parser.eat(",") {
        ensure!(parser.eat("replicated"), "a sharding with unreduced axes is not supported");
        parser.expect("=")?;
        (replicated, _) = dimension(parser, &mesh, manual)?;
    }
    parser.expect(">").map(|()| (mesh, Sharding { cuts, is_open, replicated }))
}

/// The axes of `{"a", "b":(1)2, ?}p0`, and whether it is open. If some are manual, the others are only advice, and are
/// left out.
fn dimension(parser: &mut Parser, mesh: &Mesh, manual: Option<&[Name]>) -> Result<(Axes, bool)> {
    let mut is_open = false;
    let axes = parser.list("{", "}", |parser| {
        if parser.eat("?") {
            is_open = true;
            return Ok(None);
        }
        let name = parser.string()?;
        parser.eat(":");
        Ok(Some(mesh.axis(&name, parser)?).filter(|_| manual.is_none_or(|manual| manual.contains(&name))))
    })?;
    if parser.peek() == b'p' {
        parser.word()?;
    }
    let Axes(axes, _) = Mesh::distinct(axes.into_iter().flatten().collect())?;
    Ok((Axes(axes, mesh.1.clone()), is_open))
}

/// The lists of numbers in a collective's `replica_groups`.
pub fn groups(graph: &Graph, attrs: &Attrs) -> Result<Vec<Vec<usize>>> {
    if let Some(table) = attrs.dense("replica_groups") {
        let (&[_, width], Elem::Int(64)) = (table.shape(), table.elem()) else {
            bail!("`replica_groups` must be a table of i64")
        };
        ensure!(table.count() <= MAX_DEVICES * MAX_DEVICES, "`replica_groups` is too large");
        // Shorter groups are filled up with -1.
        let group = |row: &[u64]| row.iter().filter(|&&id| id as i64 != -1).map(|&id| id as usize).collect();
        return Ok(table.bits().chunks(width.max(1) as usize).map(group).collect());
    }
    Parser::over(text(attrs, "replica_groups")?, |parser| {
        expect(parser, "#stablehlo.replica_group_mesh_axes < mesh =")?;
        let mesh = Mesh::parse(parser, graph)?;
        mesh.check_in_order()?;
        expect(parser, ", axes =")?;
        let axes = Mesh::distinct(parser.list("[", "]", |parser| {
            parser.eat("#stablehlo.axis_ref");
            expect(parser, "< name =")?;
            let name = parser.string()?;
            if parser.eat(",") {
                expect(parser, "sub_axis_info =")?;
            }
            let axis = mesh.axis(&name, parser)?;
            parser.expect(">").map(|()| axis)
        })?)?;
        Ok(axes.groups(mesh.devices()))
    })
}

/// The number of a collective's channel. Without one, it is 0.
pub fn channel(attrs: &Attrs) -> Result<i64> {
    if attrs.get("channel_handle").is_none() {
        return Ok(0);
    }
    let fields = text(attrs, "channel_handle")?.split_once('<').unwrap_or_default().1;
    Parser::over(fields, |parser| expect(parser, "handle =").and_then(|()| parser.int()))
}
