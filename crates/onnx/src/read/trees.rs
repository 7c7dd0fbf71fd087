//! The three forms of a tree ensemble, as one set of tables.
//!
//! Every test becomes `x <= threshold`, with a flag for where a NaN goes. A leaf leads to itself, so all trees can take
//! as many steps as the deepest needs.

use super::node::as_tensor;
use cwise_ir::{Attr, Attrs, Dense, Elem, Error, Result, bail, ensure};
use rustc_hash::FxHashMap;

const MODES: [&str; 7] =
    ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"];
/// The most numbers in the table of weights, which has a row for each node.
const MAX_WEIGHTS: usize = 1 << 27;

#[derive(Clone, Copy)]
struct Node {
    feature: i64,
    threshold: f64,
    /// Where to go if the test holds, and if not.
    children: [usize; 2],
    takes_nan: bool,
}

/// A test as the file has it.
struct Test<'a> {
    mode: usize,
    feature: i64,
    /// One, or the members of a set.
    values: &'a [f64],
    children: [usize; 2],
    takes_nan: bool,
}

struct Forest {
    /// The type of the features.
    elem: Elem,
    nodes: Vec<Node>,
    roots: Vec<usize>,
    /// A leaf, a target and a weight.
    weights: Vec<(usize, i64, f64)>,
}

/// Replaces the attributes that describe the trees by the operands of their rows.
pub fn flatten(attrs: &mut Attrs, elem: Elem) -> Result<()> {
    let mut forest = Forest { elem, nodes: vec![], roots: vec![], weights: vec![] };
    let mut lists = Lists(attrs);
    if lists.0.get("tree_roots").is_some() {
        forest.read_indexed(&mut lists)?
    } else {
        forest.read_numbered(&mut lists)?
    }
    lists.floats("nodes_hitrates")?;
    let labels = attrs.ints("classlabels_int64s").map(|labels| labels.len() as i64);
    let Some(targets @ 1..) = attrs.int("n_targets").or(labels) else { bail!("the trees have no targets") };
    if let Some(base) = attrs.remove("base_values_as_tensor") {
        attrs.set("base_values", base);
    }
    forest.write(attrs, targets as usize)
}

/// Takes lists from the attributes.
struct Lists<'a>(&'a mut Attrs);

impl Lists<'_> {
    fn tensor(&mut self, name: &str) -> Result<Option<Dense>> {
        let attr = self.0.remove(&format!("{name}_as_tensor")).or(self.0.remove(name));
        attr.map(|attr| as_tensor(&attr)).transpose()
    }

    fn ints(&mut self, name: &str) -> Result<Vec<i64>> {
        let tensor = self.tensor(name)?.filter(|tensor| tensor.elem().is_integer());
        Ok(tensor.map(|tensor| tensor.integers()).unwrap_or_default())
    }

    fn floats(&mut self, name: &str) -> Result<Vec<f64>> {
        let Some(tensor) = self.tensor(name)? else { return Ok(vec![]) };
        let Elem::Float(kind) = tensor.elem() else { bail!("`{name}` must hold floats") };
        Ok(tensor.bits().into_iter().map(|bits| kind.decode(bits)).collect())
    }
}

fn check_lengths(count: usize, lengths: &[usize]) -> Result<()> {
    ensure!(
        lengths.iter().all(|&length| length == count),
        "the lists that describe the trees differ in length"
    );
    Ok(())
}

fn missing_node() -> Error {
    Error::new("a tree refers to a node that it lacks")
}

impl Forest {
    /// The older form, in which a node has a tree's number and one of its own.
    fn read_numbered(&mut self, lists: &mut Lists) -> Result<()> {
        let modes = lists.0.remove("nodes_modes").unwrap_or(Attr::Unit);
        let (trees, ids) = (lists.ints("nodes_treeids")?, lists.ints("nodes_nodeids")?);
        let (features, values) = (lists.ints("nodes_featureids")?, lists.floats("nodes_values")?);
        let sides = [lists.ints("nodes_truenodeids")?, lists.ints("nodes_falsenodeids")?];
        let takes_nan = lists.ints("nodes_missing_value_tracks_true")?;
        let modes = modes.items();
        check_lengths(
            modes.len(),
            &[trees.len(), ids.len(), features.len(), values.len(), sides[0].len(), sides[1].len()],
        )?;
        let places: FxHashMap<(i64, i64), usize> = trees.iter().copied().zip(ids).zip(0..).collect();
        let place = |tree: i64, id: i64| places.get(&(tree, id)).copied().ok_or_else(missing_node);
        self.add_leaves(modes.len());
        for (at, mode) in modes.iter().enumerate() {
            if at == 0 || trees[at] != trees[at - 1] {
                self.roots.push(at);
            }
            let Attr::Str(mode) = mode else { bail!("`nodes_modes` must hold strings") };
            if &**mode != "LEAF" {
                let mode = MODES.iter().position(|name| **name == **mode).unwrap_or(MODES.len());
                let children = [place(trees[at], sides[0][at])?, place(trees[at], sides[1][at])?];
                let takes_nan = takes_nan.get(at) == Some(&1);
                self.set_test(
                    at,
                    Test { mode, feature: features[at], values: &values[at..=at], children, takes_nan },
                )?;
            }
        }
        let kind = if lists.0.get("class_ids").is_some() { "class" } else { "target" };
        let (trees, ids) = (lists.ints(&format!("{kind}_treeids"))?, lists.ints(&format!("{kind}_nodeids"))?);
        let (targets, weights) =
            (lists.ints(&format!("{kind}_ids"))?, lists.floats(&format!("{kind}_weights"))?);
        check_lengths(trees.len(), &[ids.len(), targets.len(), weights.len()])?;
        for at in 0..trees.len() {
            self.weights.push((place(trees[at], ids[at])?, targets[at], weights[at]));
        }
        if kind == "class" {
            lists.0.set("has_one_score", Attr::Bool(targets.iter().all(|target| *target == targets[0])));
            lists.0.set("has_negative_weights", Attr::Bool(weights.iter().any(|weight| *weight < 0.0)));
        }
        Ok(())
    }

    /// The newer form, with one list of tests and one of leaves.
    fn read_indexed(&mut self, lists: &mut Lists) -> Result<()> {
        let (modes, features) = (lists.ints("nodes_modes")?, lists.ints("nodes_featureids")?);
        let (values, members) = (lists.floats("nodes_splits")?, lists.floats("membership_values")?);
        let sides = [lists.ints("nodes_truenodeids")?, lists.ints("nodes_falsenodeids")?];
        let are_leaves = [lists.ints("nodes_trueleafs")?, lists.ints("nodes_falseleafs")?];
        let takes_nan = lists.ints("nodes_missing_value_tracks_true")?;
        let (targets, weights) = (lists.ints("leaf_targetids")?, lists.floats("leaf_weights")?);
        let lengths = [&features, &sides[0], &sides[1], &are_leaves[0], &are_leaves[1]].map(Vec::len);
        check_lengths(modes.len(), &[&lengths[..], &[values.len()]].concat())?;
        check_lengths(targets.len(), &[weights.len()])?;
        let place = |id: i64, is_leaf: bool| {
            let (first, count) = if is_leaf { (modes.len(), targets.len()) } else { (0, modes.len()) };
            usize::try_from(id).ok().filter(|&id| id < count).map(|id| first + id).ok_or_else(missing_node)
        };
        self.add_leaves(modes.len() + targets.len());
        let mut sets = members.split(|member| member.is_nan());
        for (at, &mode) in modes.iter().enumerate() {
            let [one, other] = [0, 1].map(|side| place(sides[side][at], are_leaves[side][at] != 0));
            let values = if mode == 6 { sets.next().unwrap_or_default() } else { &values[at..=at] };
            let (children, takes_nan) = ([one?, other?], takes_nan.get(at) == Some(&1));
            self.set_test(
                at,
                Test { mode: mode as usize, feature: features[at], values, children, takes_nan },
            )?;
        }
        self.roots =
            lists.ints("tree_roots")?.into_iter().map(|id| place(id, false)).collect::<Result<_>>()?;
        self.weights.extend((0..targets.len()).map(|at| (modes.len() + at, targets[at], weights[at])));
        Ok(())
    }

    fn add_leaves(&mut self, count: usize) {
        self.nodes.extend((0..count).map(|at| Node {
            feature: 0,
            threshold: 0.0,
            children: [at; 2],
            takes_nan: true,
        }));
    }

    /// The greatest feature that is at most `value`, or else less than it.
    fn bound(&self, value: f64, is_strict: bool) -> f64 {
        let nearest = if self.elem == Elem::F64 { value } else { f64::from(value as f32) };
        match nearest > value || is_strict && nearest == value {
            false => nearest,
            // Nothing passes a test against NaN.
            true if nearest == f64::NEG_INFINITY => f64::NAN,
            true if self.elem == Elem::F64 => nearest.next_down(),
            true => (nearest as f32).next_down().into(),
        }
    }

    fn set_test(
        &mut self,
        at: usize,
        Test { mode, feature, values, children, takes_nan }: Test,
    ) -> Result<()> {
        let [yes, no] = children;
        let node = |threshold, children, takes_nan| Node { feature, threshold, children, takes_nan };
        self.nodes[at] = match (mode, values) {
            (0 | 1, &[value]) => node(self.bound(value, mode == 1), [yes, no], takes_nan),
            (2 | 3, &[value]) => node(self.bound(value, mode == 2), [no, yes], !takes_nan),
            (4..=6, _) => {
                let ([equal, unequal], is_nan_equal) =
                    if mode == 5 { ([no, yes], false) } else { ([yes, no], takes_nan) };
                let mut first = node(0.0, [if is_nan_equal { equal } else { unequal }, unequal], true);
                first.threshold = f64::NAN;
                for &value in values {
                    let next = self.nodes.len();
                    self.nodes.extend([first, node(self.bound(value, true), [next, equal], true)]);
                    first = node(self.bound(value, false), [next + 1, next], false);
                }
                first
            }
            _ => bail!("a tree has a kind of node that is not known"),
        };
        Ok(())
    }

    /// The most steps from a root to a leaf.
    fn depth(&self) -> Result<usize> {
        let mut parents = vec![0; self.nodes.len()];
        let children = |at: usize| {
            self.nodes[at].children.into_iter().filter(move |_| self.nodes[at].children != [at; 2])
        };
        (0..self.nodes.len()).flat_map(children).for_each(|child| parents[child] += 1);
        let mut ready = Vec::from_iter((0..self.nodes.len()).filter(|&at| parents[at] == 0));
        let mut depths = vec![0; self.nodes.len()];
        while let Some(at) = ready.pop() {
            for child in children(at) {
                depths[child] = depths[child].max(depths[at] + 1);
                parents[child] -= 1;
                ready.extend((parents[child] == 0).then_some(child));
            }
        }
        ensure!(parents.iter().all(|&count| count == 0), "a tree has a cycle");
        Ok(depths.into_iter().max().unwrap_or(0))
    }

    fn write(&self, attrs: &mut Attrs, targets: usize) -> Result<()> {
        let count = self.nodes.len();
        ensure!(
            count.saturating_mul(targets) <= MAX_WEIGHTS,
            "the trees have too many nodes for so many targets"
        );
        ensure!(
            self.nodes.iter().all(|node| (0..1 << 31).contains(&node.feature)),
            "a tree tests a feature that cannot be"
        );
        // A NaN marks the targets that a leaf does not vote for.
        let mut weights = vec![f64::NAN; count * targets];
        for &(leaf, target, weight) in &self.weights {
            ensure!((0..targets as i64).contains(&target), "a leaf's target must be below {targets}");
            let sum = &mut weights[leaf * targets + target as usize];
            *sum = if sum.is_nan() { weight } else { *sum + weight };
        }
        let bits = |value: f64| {
            if self.elem == Elem::F64 { value.to_bits() } else { (value as f32).to_bits().into() }
        };
        let mut table = |name: &str, elem: Elem, shape: &[usize], items: &mut dyn Iterator<Item = u64>| {
            let shape = Vec::from_iter(shape.iter().map(|&size| size as i64));
            attrs.set(name, Attr::Dense(Dense::from_bits(elem, &shape, items)));
        };
        let nodes = || self.nodes.iter();
        table("roots", Elem::I32, &[self.roots.len()], &mut self.roots.iter().map(|&root| root as u64));
        table("features", Elem::I32, &[count], &mut nodes().map(|node| node.feature as u64));
        table("thresholds", self.elem, &[count], &mut nodes().map(|node| bits(node.threshold)));
        table("takes_nan", Elem::I32, &[count], &mut nodes().map(|node| node.takes_nan.into()));
        table(
            "children",
            Elem::I32,
            &[2 * count],
            &mut nodes().flat_map(|node| node.children).map(|at| at as u64),
        );
        table("weights", self.elem, &[count, targets], &mut weights.into_iter().map(bits));
        attrs.set("depth", Attr::int(self.depth()? as i64));
        attrs.set("feature_count", Attr::int(nodes().map(|node| node.feature + 1).max().unwrap_or(0)));
        Ok(())
    }
}
