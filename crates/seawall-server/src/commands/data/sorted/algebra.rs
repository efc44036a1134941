//! Unions, intersections and differences of sorted sets, in which plain sets may take part.

use foldhash::HashMap;

use super::reply_member;
use crate::commands::data::prelude::*;
use crate::commands::data::sets;
use crate::error::WRONG_TYPE;
use crate::keyspace::Found;
use crate::number;
use crate::value::{Content, Set, Sorted, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy)]
enum Members<'a> {
    /// Each has a score of one.
    Plain(&'a Set),
    Scored(&'a Sorted),
}

#[derive(Clone, Copy)]
struct Source<'a> {
    members: Members<'a>,
    weight: f64,
}

impl<'a> Source<'a> {
    fn len(&self) -> usize {
        match self.members {
            Members::Plain(set) => set.len(),
            Members::Scored(sorted) => sorted.len(),
        }
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        match self.members {
            Members::Plain(set) => set.contains(member).then_some(self.weight),
            Members::Scored(sorted) => sorted.score(member).map(|score| score * self.weight),
        }
    }

    fn for_each(&self, mut visit: impl FnMut(&'a [u8], f64)) {
        match self.members {
            Members::Plain(set) => set.for_each(|member, _| visit(member, self.weight)),
            Members::Scored(sorted) => {
                sorted.visit(0..sorted.len(), false, |member, score| {
                    visit(member, zero_if_nan(score * self.weight))
                });
            }
        }
    }
}

/// Zero times infinity, and the sum of opposite infinities, count as zero.
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

/// Reads `numkeys key [key ...]`, and returns the arguments that follow.
fn sources<'d, 'a>(
    db: &'d mut Db<'_>,
    command: &[u8],
    args: Args<'a>,
) -> Result<(Vec<Source<'d>>, Args<'a>)> {
    let Ok(count @ 1..) = usize::try_from(args[0].integer()?) else {
        fail!("ERR at least 1 input key is needed for '{}' command", command.text().to_lowercase());
    };
    let (keys, options) = args[1..].split_at_checked(count).ok_or(SYNTAX)?;
    let found: Vec<_> = keys.iter().map(|key| db.read(key)).collect();
    let db = &*db;
    let source = |found: Option<Found>| {
        let members = match found.map(|found| db.content(found)) {
            None => Members::Plain(Set::empty()),
            Some(Content::Value(Value::Set(set))) => Members::Plain(set),
            Some(Content::Value(Value::Sorted(sorted))) => Members::Scored(sorted),
            Some(_) => return Err(WRONG_TYPE),
        };
        Ok(Source { members, weight: 1.0 })
    };
    Ok((found.into_iter().map(source).collect::<Result<_>>()?, options))
}

/// With an event, the first argument is where the result is stored.
pub fn combine(
    db: &mut Db<'_>,
    args: Args<'_>,
    operation: Operation,
    event: Option<&str>,
    out: &mut Reply,
) -> Result {
    let (mut sources, mut options) = sources(db, args[0], &args[1 + event.iter().len()..])?;
    let sum: fn(f64, f64) -> f64 = |one, other| zero_if_nan(one + other);
    let (mut aggregate, mut with_scores) = (sum, false);
    while let Some(option) = options.split_off_first() {
        match &*option.keyword() {
            b"weights" if operation != Operation::Difference => {
                for (word, source) in
                    options.split_off(..sources.len()).ok_or(SYNTAX)?.iter().zip(&mut sources)
                {
                    source.weight = number::float(word)
                        .ok_or(Error::fixed("ERR weight value is not a float"))?;
                }
            }
            b"aggregate" if operation != Operation::Difference => {
                aggregate = match &*options.split_off_first().ok_or(SYNTAX)?.keyword() {
                    b"sum" => sum,
                    b"min" => |one, other| if other < one { other } else { one },
                    b"max" => |one, other| if other > one { other } else { one },
                    _ => return Err(SYNTAX),
                };
            }
            b"withscores" if event.is_none() => with_scores = true,
            _ => return Err(SYNTAX),
        }
    }
    let mut members = evaluate(operation, sources, aggregate);
    members.sort_unstable_by(|one, other| one.partial_cmp(other).expect("no score is NaN"));
    let Some(event) = event else {
        if with_scores {
            out.pairs(members.len())
        } else {
            out.array(members.len())
        }
        members
            .into_iter()
            .for_each(|(score, member)| reply_member(member, score, with_scores, out));
        return Ok(());
    };
    let mut result = Sorted::with_capacity(members.len());
    members.into_iter().for_each(|(score, member)| _ = result.insert(member, score));
    out.count(result.len());
    db.store_result(args[1], (result.len() > 0).then(|| result.into()), Classes::SORTED, event);
    Ok(())
}

fn evaluate(
    operation: Operation,
    mut sources: Vec<Source<'_>>,
    aggregate: fn(f64, f64) -> f64,
) -> Vec<(f64, &[u8])> {
    let mut members = Vec::new();
    if operation == Operation::Difference {
        sources[0].for_each(|member, score| members.push((score, member)));
        for other in sources[1..].iter().filter(|other| other.len() > 0) {
            members.retain(|(_, member)| other.score(member).is_none());
        }
        return members;
    }
    // Redis's order too, which decides how sums round.
    sources.sort_by_key(Source::len);
    if operation == Operation::Intersection {
        sources[0].for_each(|member, score| {
            let total = sources[1..]
                .iter()
                .try_fold(score, |total, it| Some(aggregate(total, it.score(member)?)));
            members.extend(total.map(|total| (total, member)));
        });
        return members;
    }
    let mut totals = HashMap::with_capacity_and_hasher(
        sources.last().map_or(0, Source::len),
        Default::default(),
    );
    for source in &sources {
        source.for_each(|member, score| {
            _ = totals.entry(member).and_modify(|it| *it = aggregate(*it, score)).or_insert(score)
        });
    }
    totals.into_iter().map(|(member, score)| (score, member)).collect()
}

pub fn intersection_size(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let (mut sources, options) = sources(db, args[0], &args[1..])?;
    let (limit, mut count) = (sets::limit(options)?, 0);
    sources.sort_by_key(Source::len);
    sources[0].for_each(|member, _| {
        count +=
            usize::from(count < limit && sources[1..].iter().all(|it| it.score(member).is_some()));
    });
    out.count(count);
    Ok(())
}
