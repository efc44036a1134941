use super::*;
use crate::value::{Content, End, Hash, List, New, Set, Sorted, Value};

/// Written by the servers that they are named for. Each has the same keys, in all its encodings.
const FOREIGN: [&[u8]; 3] = [
    include_bytes!("../../tests/fixtures/redis-6.2.rdb"),
    include_bytes!("../../tests/fixtures/redis-8.8.rdb"),
    include_bytes!("../../tests/fixtures/valkey-9.1.rdb"),
];

fn count_entries(bytes: &[u8]) -> Result<usize, Fault> {
    let (mut reader, mut entries) = (Reader::new(bytes, bytes.len() as u64)?, 0);
    while let Some(record) = reader.next()? {
        entries += usize::from(matches!(
            record,
            Record::Entry { content: New::Text(_) | New::Value(_), .. }
        ));
    }
    Ok(entries)
}

#[test]
fn a_file_that_is_cut_or_has_any_byte_changed_is_refused() {
    let mut dice = fastrand::Rng::with_seed(1);
    for file in FOREIGN {
        assert!(count_entries(file).unwrap() > 10);
        for _ in 0..300 {
            assert!(count_entries(&file[..dice.usize(..file.len())]).is_err());
            let mut damaged = file.to_vec();
            damaged[dice.usize(9..file.len())] ^= dice.u8(1..);
            assert!(count_entries(&damaged).is_err());
        }
    }
}

#[test]
fn damage_behind_a_missing_checksum_is_an_error_or_a_value_and_never_a_panic() {
    let (mut dice, mut refused) = (fastrand::Rng::with_seed(2), 0);
    for round in 0..3000 {
        let mut file = FOREIGN[round % 3].to_vec();
        let end = file.len() - 8;
        file[end..].fill(0);
        for _ in 0..dice.usize(1..6) {
            file[dice.usize(9..end)] =
                [0, 0x40, 0x80, 0x81, 0xC3, 0xF0, 0xFE, 0xFF, dice.u8(..)][dice.usize(..9)];
        }
        refused += usize::from(count_entries(&file).is_err());
    }
    assert!((500..3000).contains(&refused), "{refused} were refused");
}

fn sealed(body: &[u8]) -> Vec<u8> {
    let (mut payload, mut checksum) = ([body, &VERSION.to_le_bytes()].concat(), checksum());
    checksum.update(&payload);
    payload.extend(checksum.finalize().to_le_bytes());
    payload
}

#[test]
fn a_payload_cannot_claim_memory_repeat_a_member_or_be_empty() {
    assert!(restore(&sealed(b"\x02\x02\x01a\x01b")).is_ok());
    for body in [
        &b"\x02\x02\x01a\x01a"[..],
        b"\x02\x00",
        b"\x01\x81\x7f\xff\xff\xff\xff\xff\xff\xff",
        b"\x00\x80\xff\xff\xff\xf0",
        b"\x00\xc3\x02\x80\xff\xff\xff\xf0\x00a",
        b"\x05\x01\x01a\0\0\0\0\0\0\xf8\x7f",
    ] {
        assert!(restore(&sealed(body)).is_err(), "{}", body.escape_ascii());
    }
}

#[test]
fn each_type_comes_back_from_its_payload() {
    let (mut list, mut set, mut hash, mut sorted) =
        (List::default(), Set::default(), Hash::default(), Sorted::default());
    for len in (0..300).chain([20_000]) {
        let name = vec![b'x'; len];
        list.push(End::Left, &name);
        _ = (
            set.insert(&name, &[]),
            hash.insert(&name, b"value"),
            sorted.insert(&name, len as f64 / 7.0),
        );
    }
    for value in [Value::from(vec![1; 70_000]), list.into(), set.into(), hash.into(), sorted.into()]
    {
        let payload = write::dump(Content::Value(&value));
        assert!(write::dump(Content::Value(&restore(&payload).unwrap())) == payload);
    }
}
