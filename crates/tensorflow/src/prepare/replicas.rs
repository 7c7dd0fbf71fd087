//! Clusters of replicated ops. Each is checked against its `tf.TPUReplicateMetadata`. No op need be moved: in the core,
//! all that depends on a replicated input is computed by each replica.

use super::{Builder, Copies, Module};
use cwise_ir::{Error, Graph, NewOp, Op, Result, Value, bail, ensure};
use rustc_hash::FxHashMap;

const INPUT: &str = "tf.TPUReplicatedInput";
const OUTPUT: &str = "tf.TPUReplicatedOutput";

fn cluster(graph: &Graph, op: Op) -> Option<&str> {
    ["_tpu_replicate", "_replication_info"].iter().find_map(|name| graph.attrs(op).str(name))
}

/// The number of replicas of each cluster, by its name.
pub struct Clusters(FxHashMap<String, i64>);

impl Clusters {
    /// Nothing uses the metadata, so it must be read while the graph is whole.
    pub fn read(graph: &Graph) -> Result<Clusters> {
        let mut counts = FxHashMap::default();
        for op in
            graph.walk(graph.top()).into_iter().filter(|&op| &**graph.name(op) == "tf.TPUReplicateMetadata")
        {
            let (name, count) =
                (cluster(graph, op).unwrap_or_default(), graph.attrs(op).int("num_replicas").unwrap_or(0));
            if count < 1 || *counts.entry(name.to_string()).or_insert(count) != count {
                let message = format!("the cluster {name:?} needs one positive `num_replicas`");
                return Err(Error::new(message).at(graph.location(op)));
            }
        }
        Ok(Clusters(counts))
    }

    /// The ops must be out of their islands.
    pub fn check(&self, graph: &Graph) -> Result<()> {
        let mut ops = graph.walk(graph.top()).into_iter();
        ops.try_for_each(|op| self.check_op(graph, op).map_err(|error| error.at(graph.location(op))))
    }

    fn count(&self, graph: &Graph, op: Op) -> Result<Option<i64>> {
        let Some(name) = cluster(graph, op) else { return Ok(None) };
        let Some(&count) = self.0.get(name) else {
            bail!("the cluster {name:?} has no tf.TPUReplicateMetadata")
        };
        Ok(Some(count))
    }

    fn check_op(&self, graph: &Graph, op: Op) -> Result<()> {
        let users = || graph.results(op).iter().flat_map(|&result| graph.uses(result)).map(|&(user, _)| user);
        let producers = || graph.operands(op).iter().filter_map(|&operand| graph.producer(operand));
        let (noun, found, neighbours) = match &**graph.name(op) {
            INPUT if graph.attrs(op).bool("is_packed") == Some(true) => {
                let found = graph.operands(op).len();
                ensure!(found == 1, "a packed {INPUT} must have one operand, not {found}");
                return Ok(());
            }
            INPUT => ("operands", graph.operands(op).len(), Vec::from_iter(users())),
            OUTPUT => ("results", graph.results(op).len(), producers().collect()),
            _ => {
                let Some(own) = cluster(graph, op).filter(|own| self.0.get(*own) > Some(&1)) else {
                    return Ok(());
                };
                let is_inside = |user: Op| match cluster(graph, user) {
                    Some(other) => other == own,
                    None => is_nested(graph, user, op) || &**graph.name(user) == OUTPUT,
                };
                let Some(user) = users().find(|&user| !is_inside(user)) else { return Ok(()) };
                let error = Error::new(format!(
                    "{} reads a value of the cluster {own:?} from outside it",
                    graph.name(user)
                ));
                return Err(error.help(format!("pass it through a {OUTPUT}")));
            }
        };
        let mut counts = neighbours
            .into_iter()
            .filter_map(|other| self.count(graph, other).transpose())
            .collect::<Result<Vec<_>>>()?;
        if counts.is_empty() && self.0.len() == 1 {
            counts.extend(self.0.values());
        }
        match counts.into_iter().find(|&count| count != found as i64) {
            Some(count) => bail!("{} has {found} {noun}, but `num_replicas` is {count}", graph.name(op)),
            None => Ok(()),
        }
    }

    /// How many replicas a prepared function has, if its ops or the metadata say.
    pub fn replicas(&self, graph: &Graph, ops: &[Op]) -> Result<Option<i64>> {
        let each = ops.iter().filter_map(|&op| match &**graph.name(op) {
            INPUT => Some(graph.operands(op).len() as i64),
            OUTPUT => Some(graph.results(op).len() as i64),
            "tf.CrossReplicaSum" => self.0.get(cluster(graph, op)?).copied(),
            _ => None,
        });
        let mut each = each.filter(|&count| count > 1);
        let first = each.next();
        ensure!(each.all(|count| Some(count) == first), "its clusters differ in their number of replicas");
        Ok(first)
    }
}

/// The ops in a region belong to the cluster of the op that has it.
fn is_nested(graph: &Graph, user: Op, op: Op) -> bool {
    graph.block_of(user) != graph.block_of(op)
}

impl Builder<'_> {
    /// The region of a `tf_device.replicate`, between replicated inputs and outputs. Any other op of that dialect only
    /// places its region.
    pub(super) fn on_devices(
        &mut self,
        module: &Module,
        op: Op,
        operands: &[Value],
        copies: &mut Copies,
    ) -> Result<Vec<Value>> {
        let source = module.graph;
        let [body] = source.regions(op).concat()[..] else {
            bail!("{} must have one block", source.name(op))
        };
        if &**source.name(op) != "tf_device.replicate" {
            return self.inline(module, body, operands, copies);
        }
        let (count, declared) =
            (source.attrs(op).int("n").unwrap_or(0) as usize, source.types(source.arguments(body)));
        ensure!((2..=1 << 12).contains(&count), "`n` must be from 2 to 4096");
        let spread = operands.len().saturating_sub(declared.len()) / (count - 1);
        let fits = spread <= declared.len() && operands.len() == declared.len() + spread * (count - 1);
        ensure!(fits, "an input must have one value, or one for each of the {count} replicas");
        let (replicated, packed) = operands.split_at(spread * count);
        let own = replicated
            .chunks(count)
            .zip(declared)
            .flat_map(|(each, ty)| self.add(NewOp::new(INPUT, each, [ty])));
        let arguments = Vec::from_iter(own.chain(packed.iter().copied()));
        let results = self.inline(module, body, &arguments, copies)?;
        let each = |result| self.add(NewOp::new(OUTPUT, [result], self.graph.types(&vec![result; count])));
        Ok(results.into_iter().flat_map(each).collect())
    }
}
