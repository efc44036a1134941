//! Each collection against a plain model, through both of its forms.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::*;

const STEPS: usize = 30_000;

/// Mostly short, and now and then too long for one length byte or for one block.
fn string(dice: &mut Rng, kinds: u32) -> Vec<u8> {
    let number = dice.u32(..kinds);
    let padding =
        [(997, 9000), (101, 300)].iter().find(|it| number % it.0 == 7).map_or(0, |it| it.1);
    format!("{number}{}", "x".repeat(padding)).into_bytes()
}

/// Alternates between growing and shrinking.
fn grows(dice: &mut Rng, step: usize) -> bool {
    dice.u8(..10) < if (step / (STEPS / 4)).is_multiple_of(2) { 8 } else { 2 }
}

#[test]
fn a_list_behaves_as_a_queue_does() {
    let (mut list, mut model, mut dice) = (List::default(), VecDeque::new(), Rng::with_seed(1));
    for step in 0..STEPS {
        let (element, len) = (string(&mut dice, 2000), model.len());
        let index = [0, len, dice.usize(..=len)][dice.usize(..3)];
        let range = index.min(len.saturating_sub(1))
            ..len.min(index + if step % 500 == 0 { 300 } else { 1 });
        match (grows(&mut dice, step) || len == 0, dice.u8(..4)) {
            (true, _) => {
                list.insert(index, &element);
                model.insert(index, element);
            }
            (false, 0) => {
                list.set(range.start, &element);
                model[range.start] = element;
            }
            (false, 1) => {
                let last = model.iter().rposition(|other| *other == element);
                let removed = last.and_then(|index| model.remove(index));
                assert_eq!(list.remove_equal(&element, End::Right, 1), removed.iter().len());
            }
            (false, _) => {
                assert!(list.range(range.clone()).eq(model.range(range.clone())));
                list.remove(range.clone());
                model.drain(range);
            }
        }
        assert_eq!(list.len(), model.len());
        assert!(step % 200 != 0 || list.iter().rev().eq(model.iter().rev()));
    }
    list.remove(0..list.len());
    assert!(list.footprint() < 512);
}

#[test]
fn a_hash_behaves_as_a_map_does() {
    for names in [20, 3000] {
        let (mut hash, mut model, mut dice) = (Hash::default(), BTreeMap::new(), Rng::with_seed(2));
        for step in 0..STEPS {
            let (name, value) =
                (dice.u32(..names).to_string().into_bytes(), string(&mut dice, 5000));
            assert_eq!(hash.get(&name), model.get(&name).map(Vec::as_slice));
            if grows(&mut dice, step) {
                assert_eq!(hash.insert(&name, &value), model.insert(name, value).is_none());
            } else {
                assert_eq!(hash.remove(&name), model.remove(&name).is_some());
            }
        }
        let all = (0..hash.len()).map(|index| hash.at(index));
        assert_eq!(all.map(|it| (it.0.to_vec(), it.1.to_vec())).collect::<BTreeMap<_, _>>(), model);
    }
}

#[test]
fn a_sorted_set_keeps_its_members_in_order() {
    for members in [7, 6000] {
        let (mut sorted, mut dice) = (Sorted::default(), Rng::with_seed(3));
        let mut model: Vec<(f64, Vec<u8>)> = Vec::new();
        for step in 0..STEPS {
            let (member, score) = (string(&mut dice, members), f64::from(dice.i8(..)) / 10.0);
            let rank = model.iter().position(|it| it.1 == member);
            assert_eq!(sorted.rank(&member), rank.map(|rank| (rank, model[rank].0)));
            let old = rank.map(|rank| model.remove(rank).0);
            if grows(&mut dice, step) {
                assert_eq!(sorted.insert(&member, score), old);
                let new = (score, member);
                model.insert(model.partition_point(|it| *it < new), new);
            } else {
                assert_eq!(sorted.remove(&member), old.is_some());
            }
            let start = sorted.count_scores(|other| other < score);
            assert_eq!(start, model.partition_point(|it| it.0 < score));
            if step % 300 == 0 {
                let (ranks, mut seen) = (start..model.len().min(start + 100), Vec::new());
                sorted.visit(ranks.clone(), true, |name, score| seen.push((score, name.to_vec())));
                sorted.remove_ranks(ranks.clone());
                assert!(seen.into_iter().eq(model.drain(ranks).rev()));
            }
        }
    }
}

#[test]
fn a_clone_does_not_see_later_changes() {
    let mut set = Set::default();
    (0..2000).for_each(|member: u32| _ = set.insert(&member.to_le_bytes(), &[]));
    let clone = set.clone();
    (0..2000).for_each(|member: u32| assert!(set.remove(&member.to_le_bytes())));
    assert!((0..2000).all(|member: u32| clone.contains(&member.to_le_bytes())));
}
