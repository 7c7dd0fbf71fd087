//! The minimum cut of a network, by Dinic's method.

use std::collections::VecDeque;

pub const SOURCE: usize = 0;
pub const SINK: usize = 1;
pub const UNCUTTABLE: u64 = u64::MAX / 4;
/// The most passes over the network, which keeps the time linear. Models need a few dozen.
const MAX_PHASES: usize = 500;

pub struct Network {
    /// The end of each edge and what more it can carry. An edge's reverse is beside it.
    edges: Vec<(usize, u64)>,
    leaving: Vec<Vec<usize>>,
}

impl Default for Network {
    fn default() -> Network {
        Network { edges: vec![], leaving: vec![vec![]; 2] }
    }
}

impl Network {
    pub fn node(&mut self) -> usize {
        self.leaving.push(vec![]);
        self.leaving.len() - 1
    }

    /// Charges `cost` if `from` is on the source's side and `to` on the sink's.
    pub fn edge(&mut self, from: usize, to: usize, cost: u64) {
        for (from, to, room) in [(from, to, cost), (to, from, 0)] {
            self.leaving[from].push(self.edges.len());
            self.edges.push((to, room));
        }
    }

    fn distances(&self) -> Vec<Option<u32>> {
        let (mut distances, mut pending) = (vec![None; self.leaving.len()], VecDeque::from([(SOURCE, 0)]));
        while let Some((node, distance)) = pending.pop_front() {
            if distances[node].is_none() {
                distances[node] = Some(distance);
                let open =
                    self.leaving[node].iter().map(|&edge| self.edges[edge]).filter(|&(_, room)| room > 0);
                pending.extend(open.map(|(to, _)| (to, distance + 1)));
            }
        }
        distances
    }

    fn fill_shortest_paths(&mut self, distances: &[Option<u32>]) {
        let (mut tried, mut path) = (vec![0; self.leaving.len()], Vec::<usize>::new());
        loop {
            let node = path.last().map_or(SOURCE, |&edge| self.edges[edge].0);
            if node == SINK {
                let flow = path.iter().map(|&edge| self.edges[edge].1).min().unwrap_or(0);
                for edge in path.drain(..) {
                    self.edges[edge].1 -= flow;
                    self.edges[edge ^ 1].1 += flow;
                }
                continue;
            }
            let leads_on =
                |(to, room): (usize, u64)| room > 0 && distances[to] == distances[node].map(|own| own + 1);
            match self.leaving[node].get(tried[node]) {
                Some(&edge) if leads_on(self.edges[edge]) => path.push(edge),
                Some(_) => tried[node] += 1,
                None => match path.pop() {
                    Some(edge) => tried[self.edges[edge ^ 1].0] += 1,
                    None => return,
                },
            }
        }
    }

    /// Whether each node is on the source's side of the cheapest cut. In a tie it is not.
    pub fn cut(mut self) -> Option<Vec<bool>> {
        for _ in 0..MAX_PHASES {
            let distances = self.distances();
            if distances[SINK].is_none() {
                return Some(distances.iter().map(Option::is_some).collect());
            }
            self.fill_shortest_paths(&distances);
        }
        None
    }
}
