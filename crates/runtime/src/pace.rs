//! Finds out whether a program's workers pay, by timing it with and without them.
//!
//! A plan cannot know. Cores may be on different dies or busy with other programs, a virtual machine's move from minute to
//! minute, and calls may be so far apart that each must wake the workers. Results are the same either way.

use crate::Pool;
use std::ffi::c_void;
use std::sync::Mutex;
use std::time::Instant;

/// A way is judged by the median of its last so many runs.
const RUNS: usize = 5;
/// Seconds that a trial lasts at least, so that workers wake and caches fill before those.
const WARMING: f64 = 1e-3;
/// Seconds from launch to launch beyond which no hand-over matters.
const LONG_LAUNCH: f64 = 100e-6;
/// The share of all time that trials of the slower way may waste.
const WASTE: f64 = 0.005;
/// Trials are as far apart as if they wasted this share of their own time at least.
const LEAST_LOSS: f64 = 0.1;
/// The share of its time that the other way must save.
const MARGIN: f64 = 0.02;
/// Runs that differ by more than this factor do different work, and cannot be compared.
const STEADY: f64 = 1.25;

/// For one program, and all its callers.
#[derive(Default)]
pub struct Pace(Mutex<Phase>);

/// Some runs in one way.
#[derive(Default)]
struct Phase {
    is_alone: bool,
    /// In a trial, the time of the usual way.
    to_beat: Option<f64>,
    seconds_left: f64,
    /// Seconds for each launch, so that a loop's rounds may vary.
    times: [f64; RUNS],
    runs: usize,
    /// The seconds of all runs so far, in any phase.
    age: f64,
}

impl Pace {
    /// `call` runs the program with a `cwise_pool`. No caller waits for another here.
    pub fn run(&self, pool: &mut Pool, call: impl FnOnce(*const c_void)) {
        let is_alone = self.0.try_lock().is_ok_and(|phase| phase.is_alone);
        let start = Instant::now();
        call(pool.descriptor(!is_alone));
        let (seconds, launches) = (start.elapsed().as_secs_f64(), pool.take_launches());
        if let Ok(mut phase) = self.0.try_lock()
            && phase.is_alone == is_alone
            && launches > 0
        {
            phase.record(seconds, launches);
        }
    }
}

impl Phase {
    fn record(&mut self, seconds: f64, launches: u64) {
        self.times[self.runs % RUNS] = seconds / launches as f64;
        self.runs += 1;
        self.seconds_left -= seconds;
        self.age += seconds;
        // The first runs of all are cold too.
        if self.seconds_left < 0.0 && self.runs > RUNS + 1 {
            *self = self.next(seconds);
        }
    }

    fn next(&mut self, run_seconds: f64) -> Phase {
        self.times.sort_by(f64::total_cmp);
        let time = self.times[RUNS / 2];
        let is_steady = self.times[RUNS - 2] <= STEADY * self.times[1];
        let phase = |is_alone, to_beat, seconds_left| Phase {
            is_alone,
            to_beat,
            seconds_left,
            age: self.age,
            ..Phase::default()
        };
        let Some(usual) = self.to_beat else {
            let is_in_doubt = self.is_alone || is_steady && time < LONG_LAUNCH;
            return if is_in_doubt {
                phase(!self.is_alone, Some(time), WARMING)
            } else {
                phase(false, None, WARMING)
            };
        };
        let has_won = time < (1.0 - MARGIN) * usual && (is_steady || !self.is_alone);
        let loss = ((time - usual).abs() / time.min(usual)).clamp(LEAST_LOSS, 1.0);
        let trial_seconds = WARMING.max((RUNS + 2) as f64 * run_seconds);
        let is_alone = self.is_alone == has_won;
        // New workers may lose only because the system has yet to give them cores, so they soon get another chance.
        let longest = if is_alone { 2.0 * self.age } else { f64::INFINITY };
        phase(is_alone, None, longest.min(trial_seconds * loss / WASTE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of so many runs of ten launches, which take these times with and without workers.
    fn total(phase: &mut Phase, runs: usize, [shared, alone]: [f64; 2]) -> f64 {
        let run = |_| {
            let seconds = if phase.is_alone { alone } else { shared };
            phase.record(seconds, 10);
            seconds
        };
        (0..runs).map(run).sum()
    }

    #[test]
    fn it_follows_the_quicker_way_as_that_changes() {
        let phase = &mut Phase::default();
        for times in [[130e-6, 70e-6], [50e-6, 70e-6], [900e-6, 600e-6], [10e-6, 11e-6]] {
            let best = f64::min(times[0], times[1]);
            let runs_in_two_seconds = (2.0 / best) as usize;
            total(phase, runs_in_two_seconds, times);
            assert!(total(phase, 50_000, times) < 1.02 * 50_000.0 * best, "{times:?}");
        }
    }

    #[test]
    fn long_launches_are_never_tried_alone() {
        assert_eq!(total(&mut Phase::default(), 1000, [0.5, 1.0]), 500.0);
    }
}
