//! Finds programs that a rule applies to, by changing a few random choices at a time and keeping what comes nearer.
//! That meets a rule's conditions one after another, where fresh draws would have to meet them all at once.

use crate::Findings;
use rustc_hash::FxHashMap;

const PROGRAMS: usize = 40;
/// The tries without a gain after which to start afresh. Each condition that holds adds four times as many.
const PATIENCE: usize = 300;
/// The tries after which a few programs are enough, and after which to give up.
const TRIES: [usize; 2] = [3000, 120_000];

/// Random choices, each kept under the place in the pattern that asked for it.
#[derive(Clone)]
pub struct Dice {
    pub rng: fastrand::Rng,
    rolls: FxHashMap<(u64, u32), u64>,
    /// The rolls of this try, in order.
    used: Vec<(u64, u32)>,
    next: (u64, u32),
}

impl Dice {
    pub fn enter(&mut self, site: u64) {
        self.next = (site, 0);
    }

    pub fn bits(&mut self) -> u64 {
        self.next.1 += 1;
        self.used.push(self.next);
        *self.rolls.entry(self.next).or_insert_with(|| self.rng.u64(..))
    }

    pub fn roll(&mut self, below: usize) -> usize {
        (self.bits() % below as u64) as usize
    }

    pub fn between(&mut self, low: i64, high: i64) -> i64 {
        low + self.roll((high - low + 1).max(1) as usize) as i64
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.roll(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.roll(items.len())].clone()
    }

    /// Forgets one roll, or all those of a place. Often that is among the last, which made the op that was ill-typed.
    fn shake(&mut self) {
        let places = Vec::from_iter(self.used.chunk_by(|a, b| a.0 == b.0));
        let reach = if self.rng.bool() { 1 << self.rng.usize(..4) } else { places.len() };
        let Some(rolls) = self.rng.choice(&places[places.len().saturating_sub(reach)..]) else { return };
        let (only, is_whole) = (self.rng.usize(..rolls.len()), self.rng.bool());
        rolls[if is_whole { 0..rolls.len() } else { only..only + 1 }]
            .iter()
            .for_each(|roll| _ = self.rolls.remove(roll));
    }
}

/// What came of one try.
pub enum Outcome {
    /// The ops that were well typed, then how near the rule came to applying; and what was amiss.
    Short([usize; 3], String),
    Agreed,
    Differed(String),
    /// The rule applies, but what it makes is no valid program.
    Invalid(String),
}

pub fn search(mut attempt: impl FnMut(&mut Dice, &mut Findings) -> Outcome) -> Findings {
    let (mut findings, mut rng) = (Findings::default(), fastrand::Rng::with_seed(0));
    let (mut found, mut tries, mut nearest) = (Vec::<Dice>::new(), 0, [0; 3]);
    while findings.programs < PROGRAMS && tries < TRIES[usize::from(findings.programs < 4)] {
        let fresh = Dice { rng: rng.fork(), rolls: FxHashMap::default(), used: vec![], next: (0, 0) };
        let mut best = ([0; 3], fresh);
        // Where fresh starts seldom succeed, the neighbours of a success do.
        if !found.is_empty() && rng.usize(..tries) > 20 * found.len() {
            best.1 = Dice { rng: rng.fork(), ..found[rng.usize(..found.len())].clone() };
            (0..3).for_each(|_| best.1.shake());
        }
        let mut last_gain = tries;
        while tries < last_gain + PATIENCE * (1 + 4 * best.0[1].min(8)) {
            let mut dice = Dice { rng: rng.fork(), ..best.1.clone() };
            (0..rng.usize(1..3)).for_each(|_| dice.shake());
            (dice.used, dice.next, tries) = (vec![], (0, 0), tries + 1);
            match attempt(&mut dice, &mut findings) {
                Outcome::Short(nearness, obstacle) => {
                    if nearness >= nearest {
                        (nearest, findings.obstacle) = (nearness, obstacle);
                    }
                    if nearness > best.0 {
                        last_gain = tries;
                    }
                    if nearness >= best.0 {
                        best = (nearness, dice);
                    }
                }
                Outcome::Agreed => {
                    findings.programs += 1;
                    found.push(dice);
                    break;
                }
                Outcome::Differed(example) => return Findings { counterexample: Some(example), ..findings },
                Outcome::Invalid(error) => return Findings { type_error: Some(error), ..findings },
            }
        }
    }
    findings
}

impl Outcome {
    /// Of two tries with one program: any difference counts, and then any agreement.
    pub fn and(self, other: Outcome) -> Outcome {
        match (&self, &other) {
            (Outcome::Differed(_) | Outcome::Invalid(_), _) | (Outcome::Agreed, Outcome::Short(..)) => self,
            _ => other,
        }
    }

    pub fn ill_typed(ops: usize, error: cwise_ir::Error) -> Outcome {
        Outcome::Short([ops, 0, 0], error.message.clone())
    }

    pub fn declined([clauses, steps]: [usize; 2]) -> Outcome {
        let obstacle = match clauses {
            0 => "its pattern did not match, or an earlier rule took the program".into(),
            _ => format!("its condition number {clauses} did not hold"),
        };
        Outcome::Short([usize::MAX, clauses, steps], obstacle)
    }

    /// The rule applies, but the program has no values to compare.
    pub fn undefined(obstacle: String) -> Outcome {
        Outcome::Short([usize::MAX, usize::MAX, 0], obstacle)
    }
}
