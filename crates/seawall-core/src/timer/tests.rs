use std::collections::BTreeMap;

use super::*;

/// Adds, cancels and postpones at every scale from nanoseconds to years, beside a plain map.
fn agrees_with_a_map(timer: Timer, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut schedule = timer.start();
    let mut deadlines = BTreeMap::<Slot, Time>::new();
    let mut now = Time(random.u64(..1 << 62));
    let longest = random.u32(4..54);
    for _ in 0..2000 {
        let scale = random.u32(..longest);
        let (slot, span) = (random.u32(..600), random.u64(..=1 << scale));
        match (random.u8(..8), deadlines.get_mut(&slot)) {
            (0, _) => now.0 += span,
            (1, Some(deadline)) => deadline.0 += span,
            (_, Some(_)) => {
                schedule.cancel(slot);
                deadlines.remove(&slot);
            }
            (_, None) => {
                let first_step = schedule.add(slot, Time(now.0 + span), now);
                assert!((schedule.next_due()..=Time(now.0 + span)).contains(&first_step));
                deadlines.insert(slot, Time(now.0 + span));
            }
        }
        let first = deadlines.values().min().copied().unwrap_or(Time::NEVER);
        assert!(schedule.next_due() <= first, "{timer:?}, seed {seed}: would sleep too long");
        // Stopping early leaves a bucket half sorted for the next change to meet.
        for _ in 0..random.usize(..12) {
            match schedule.step(now, &|slot| deadlines[&slot]) {
                Step::Expired(slot) => {
                    assert!(deadlines.remove(&slot).unwrap() <= now, "{timer:?}, seed {seed}");
                    schedule.cancel(slot);
                }
                Step::Moved => {}
                Step::Idle => {
                    assert!(deadlines.values().all(|&at| at > now), "{timer:?}, seed {seed}");
                    assert!(schedule.next_due() > now, "{timer:?}, seed {seed}: would spin");
                }
            }
        }
    }
}

#[test]
fn both_timers_expire_exactly_what_is_due() {
    for seed in 0..40 {
        agrees_with_a_map(Timer::Wheel, seed);
        agrees_with_a_map(Timer::Heap, seed);
    }
}

#[test]
fn a_deadline_behind_the_wheel_still_expires() {
    let mut wheel = Timer::Wheel.start();
    wheel.add(1, Time(1 << 20), Time(0));
    assert_eq!(wheel.step(Time(1 << 20), &|_| Time(1 << 20)), Step::Expired(1));
    wheel.cancel(1);
    wheel.add(2, Time(5), Time(0));
    assert_eq!(wheel.step(Time(1 << 20), &|_| Time(5)), Step::Expired(2));
}
