//! How each trial is played.

use std::time::Duration;

use super::Suite;
use super::run::{PLAIN, Run, Step};
use super::trial::{Trial, WRITE_FAULTS};
use crate::{Call, Fault, until};

const ELECTED: &[&str] = &[
    "--leader-elect",
    "--leader-election-lease-duration=4s",
    "--leader-election-renew-deadline=3s",
    "--leader-election-retry-period=200ms",
];

impl Suite {
    /// Panics if the trial fails.
    pub(super) fn play(&self, trial: Trial) {
        let run =
            &mut self.run(if matches!(trial, Trial::Partition { .. }) { ELECTED } else { &[] });
        let named = |place: usize| self.resources[place % self.resources.len()].as_str();
        match trial {
            Trial::Crash { write, late } => self.crash(run, write, late),
            Trial::Write { write, fault } => {
                run.proxy.strike_write(write, fault);
                self.plainly(run, |_| {});
            }
            Trial::Stale { resource, expire } => self.stale(run, named(resource), expire),
            Trial::Usurp { resource } => self.usurp(run, named(resource)),
            Trial::Recreate { resource } => self.recreate(run, named(resource)),
            Trial::Unreadable { resource, code } => self.unreadable(run, named(resource), code),
            Trial::Outage { write } => {
                run.proxy.strike_write(write, Fault::Freeze);
                self.plainly(run, |run| {
                    run.plane.stop_api_server();
                    run.proxy.heal();
                    run.plane.start_api_server();
                });
            }
            Trial::Partition { write } => self.partition(run, write),
            Trial::Unconfirmed { resource } => self.unconfirmed(run, named(resource)),
            Trial::Walk { seed } => self.walk(run, &mut fastrand::Rng::with_seed(seed)),
        }
    }

    fn settle(&self, run: &mut Run, step: Step) {
        run.take(step);
        run.conclude(&self.states[&step]);
    }

    /// Takes the plain steps, and calls `thaw` if the proxy freezes.
    fn plainly(&self, run: &mut Run, mut thaw: impl FnMut(&mut Run)) {
        for step in PLAIN {
            run.take(step);
            self.reach(run, step, &mut thaw);
        }
        run.proxy.heal();
        run.conclude(&self.states[&Step::Remove]);
    }

    /// The last write of a step can freeze the proxy after the state has been reached.
    fn reach(&self, run: &mut Run, step: Step, thaw: &mut dyn FnMut(&mut Run)) {
        loop {
            if run.reach(&self.states[&step]) {
                run.pause();
            }
            if !run.proxy.is_frozen() {
                return;
            }
            thaw(run);
        }
    }

    fn crash(&self, run: &mut Run, write: usize, late: bool) {
        run.proxy.strike_write(write, Fault::Freeze);
        if !late {
            return self.plainly(run, |run| {
                run.crash();
                run.controller.restart();
            });
        }
        let mut is_down = false;
        for step in PLAIN {
            run.take(step);
            if std::mem::take(&mut is_down) {
                run.controller.restart();
            }
            if run.reach(&self.states[&step]) {
                run.pause();
            }
            if run.proxy.is_frozen() {
                run.crash();
                is_down = true;
            }
        }
        run.proxy.heal();
        if is_down {
            run.controller.restart();
        }
        run.conclude(&self.states[&Step::Remove]);
    }

    fn stale(&self, run: &mut Run, resource: &str, expire: bool) {
        for step in PLAIN {
            run.proxy.hold_watches(resource);
            run.take(step);
            run.pause();
            if expire {
                run.proxy.expire_watches()
            } else {
                run.proxy.heal()
            }
            run.conclude(&self.states[&step]);
        }
    }

    fn usurp(&self, run: &mut Run, resource: &str) {
        self.settle(run, Step::Set(0));
        run.proxy.hold_watches(resource);
        let usurped = run.story.usurp(run.plane);
        run.take(Step::Set(1));
        run.pause();
        run.proxy.heal();
        run.conclude(&self.states[&Step::Set(1)]);
        if usurped {
            self.settle(run, Step::Remove);
        }
    }

    fn recreate(&self, run: &mut Run, resource: &str) {
        self.settle(run, Step::Set(0));
        run.proxy.hold_watches(resource);
        run.take(Step::Remove);
        run.pause();
        if run.observe().is_err() {
            // A finalizer holds the old objects until the controller hears of their deletion.
            run.proxy.expire_watches();
            run.reach(&self.states[&Step::Remove]);
            run.proxy.hold_watches(resource);
        }
        run.take(Step::Set(1));
        run.pause();
        run.proxy.expire_watches();
        run.conclude(&self.states[&Step::Set(1)]);
    }

    fn unconfirmed(&self, run: &mut Run, resource: &str) {
        run.proxy.hold_watches(resource);
        let resource = resource.to_owned();
        run.proxy.rule(move |call| {
            (call.is_work() && call.resource() == resource).then_some(Fault::LoseReply)
        });
        for step in [Step::Set(0), Step::Remove] {
            run.take(step);
            run.pause();
        }
        run.proxy.heal();
        run.conclude(&self.states[&Step::Remove]);
    }

    fn unreadable(&self, run: &mut Run, resource: &str, code: u16) {
        self.settle(run, Step::Set(0));
        let before = run.proxy.calls().len();
        let resource = resource.to_owned();
        run.proxy.rule(move |call| {
            (call.method == "GET" && call.resource() == resource).then_some(Fault::Refuse(code))
        });
        run.controller.respawn();
        // Long enough for a cache to give up, and for passes to run without it.
        for _ in 0..20 {
            run.pause();
            if run.proxy.struck() > 5 {
                break;
            }
        }
        run.pause();
        run.proxy.heal();
        run.conclude(&self.states[&Step::Set(0)]);
        let deleted: Vec<String> = run
            .proxy
            .calls()
            .drain(before..)
            .filter(|call| call.method == "DELETE")
            .map(|call| call.uri)
            .collect();
        assert!(deleted.is_empty(), "a failed read led to the deletion of {deleted:?}");
    }

    fn partition(&self, run: &mut Run, write: usize) {
        until("a leader", || {
            run.controller.metrics().sum("leader_election_master_status", &[]) == 1.0
        });
        let mut other = run.replica(ELECTED);
        run.proxy.strike_write(write, Fault::Freeze);
        let mut swapped = false;
        self.plainly(run, |run| {
            std::mem::swap(&mut run.controller, &mut other.0);
            std::mem::swap(&mut run.proxy, &mut other.1);
            swapped = true;
        });
        if swapped {
            assert!(
                !other.0.wait_exit().success(),
                "a leader that lost its Lease exited with status 0"
            );
            let times =
                |calls: Vec<Call>| calls.into_iter().filter(Call::is_work).map(|call| call.at);
            let (old, new) = (times(other.1.calls()).max(), times(run.proxy.calls()).min());
            assert!(
                new.is_none() || old < new,
                "the old leader tried to write after the new one had begun"
            );
        }
    }

    fn walk(&self, run: &mut Run, random: &mut fastrand::Rng) {
        let mut step = Step::Remove;
        let restart = &mut |run: &mut Run| {
            run.crash();
            run.controller.restart();
        };
        for turn in 0..random.usize(4..9) {
            match random.u8(..8) {
                0 | 1 => run.proxy.strike_write(random.usize(1..8), Fault::Freeze),
                2 => run.proxy.hold_watches(&self.resources[random.usize(..self.resources.len())]),
                3 => run.proxy.expire_watches(),
                4 => restart(run),
                5 | 6 => {
                    let (mut dice, mut left) = (random.fork(), random.usize(1..5));
                    run.proxy.rule(move |call| {
                        let late = Fault::Delay(Duration::from_millis(dice.u64(20..200)));
                        let fault = WRITE_FAULTS
                            .get(dice.usize(..6))
                            .filter(|fault| **fault != Fault::Hang)
                            .copied()
                            .unwrap_or(late);
                        let strikes = left > 0 && !call.is_watch() && dice.u8(..4) == 0;
                        left -= usize::from(strikes);
                        strikes.then_some(fault)
                    });
                }
                _ => {}
            }
            let removes = turn > 0 && step != Step::Remove && random.u8(..6) == 0;
            step =
                if removes { Step::Remove } else { Step::Set(random.usize(..run.story.specs())) };
            run.take(step);
            match random.u8(..3) {
                0 => std::thread::sleep(Duration::from_millis(random.u64(..40))),
                _ => run.pause(),
            }
            if run.proxy.is_frozen() {
                restart(run);
            }
            if removes {
                run.proxy.heal();
                run.reach(&self.states[&step]);
            }
        }
        run.proxy.heal();
        run.conclude(&self.states[&step]);
    }
}
