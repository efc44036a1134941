//! The longest common subsequence of two strings.

use crate::commands::data::prelude::*;

pub fn lcs(db: &mut Db<'_>, args: Args<'_>, out: &mut Reply) -> Result {
    let [one, other] = [db.read(args[1]), db.read(args[2])].map(|found| db.text(found));
    let (Ok(one), Ok(other)) = (one, other) else {
        fail!("ERR The specified keys must contain string values")
    };
    let (one, other) = (one.unwrap_or_default(), other.unwrap_or_default());
    let (mut wants_len, mut wants_runs, mut wants_run_len, mut least) = (false, false, false, 0);
    let mut options = args[3..].iter();
    while let Some(option) = options.next() {
        match &*option.keyword() {
            b"len" => wants_len = true,
            b"idx" => wants_runs = true,
            b"withmatchlen" => wants_run_len = true,
            b"minmatchlen" => least = options.next().ok_or(SYNTAX)?.integer()?.max(0) as usize,
            _ => return Err(SYNTAX),
        }
    }
    if wants_len && wants_runs {
        fail!("ERR If you want both the length and indexes, please just use IDX.");
    }
    if (one.len() + 1).saturating_mul(other.len() + 1) > db.state.config.proto_max_bulk_len / 4 {
        fail!("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len");
    }
    let mut runs = common_runs(one, other);
    let len: usize = runs.iter().map(|run| run.len).sum();
    if wants_len {
        out.count(len);
    } else if wants_runs {
        runs.retain(|run| run.len >= least);
        out.map(2);
        out.field("matches").array(runs.len());
        for run in runs {
            out.array(2 + usize::from(wants_run_len));
            for start in run.starts {
                out.array(2);
                [start, start + run.len - 1].into_iter().for_each(|index| out.count(index));
            }
            if wants_run_len {
                out.count(run.len);
            }
        }
        out.field("len").count(len);
    } else {
        out.bulk(
            &runs
                .iter()
                .rev()
                .flat_map(|run| &one[run.starts[0]..][..run.len])
                .copied()
                .collect::<Vec<_>>(),
        );
    }
    Ok(())
}

/// Bytes that are next to each other in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

/// From the last to the first.
fn common_runs(one: &[u8], other: &[u8]) -> Vec<Run> {
    let width = other.len() + 1;
    let mut lengths = vec![0u32; (one.len() + 1) * width];
    for (row, byte) in one.iter().enumerate() {
        let (above, here) = lengths[row * width..][..2 * width].split_at_mut(width);
        let mut left = 0;
        for ((cell, above), other) in here[1..].iter_mut().zip(above.windows(2)).zip(other) {
            left = left.max(above[1]).max(above[0] + u32::from(byte == other));
            *cell = left;
        }
    }
    let (mut runs, mut row, mut column) = (Vec::<Run>::new(), one.len(), other.len());
    while row > 0 && column > 0 {
        if one[row - 1] == other[column - 1] {
            let len = runs.pop_if(|run| run.starts == [row, column]).map_or(1, |run| run.len + 1);
            (row, column) = (row - 1, column - 1);
            runs.push(Run { starts: [row, column], len });
        } else if lengths[(row - 1) * width + column] > lengths[row * width + column - 1] {
            row -= 1;
        } else {
            column -= 1;
        }
    }
    runs
}
