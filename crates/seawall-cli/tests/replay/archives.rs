//! Compressed traces.

use std::io::Read;

use crate::sandbox::read;

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(text, Default::default()).read_to_end(&mut packed).unwrap();
    packed
}

fn zstd(text: &[u8]) -> Vec<u8> {
    zstd::encode_all(text, 0).unwrap()
}

#[test]
fn every_member_is_read_whatever_the_name() {
    for pack in [gzip, zstd] {
        // The members meet in the middle of a key.
        let archive = [pack(b"one\ntw"), pack(b""), pack(b"o\none\ntwo\n")].concat();
        for name in ["t.gz", "t.zst", "t.txt", "-"] {
            assert_eq!(read(name, &archive, "").counts(), (4, 2), "{name}");
        }
    }
}

#[test]
fn zstd_may_start_with_a_skippable_frame() {
    let archive = [b"\x50\x2a\x4d\x18\x02\0\0\0xy", &zstd(b"a\nb\na\n")[..]].concat();
    assert_eq!(read("-", archive, "").counts(), (3, 2));
}

#[test]
fn a_compressed_table_is_still_a_table() {
    assert_eq!(read("t.TSV.gz", gzip(b"n\tkey\n1\ta\n2\ta\n"), "--column key").counts(), (2, 1));
    read("t.csv.zst", zstd(b"n,key\n1,a\n"), "").fails_with(&["--column"]);
}

#[test]
fn an_archive_cut_anywhere_is_an_error_that_names_it() {
    let text = b"alpha\nbeta\ngamma\nalpha\n";
    for (name, archive) in [("t.gz", gzip(text)), ("t.zst", zstd(text))] {
        for len in 4..archive.len() {
            read(name, &archive[..len], "").fails_with(&[name, "truncated or corrupt"]);
        }
    }
}

#[test]
fn a_corrupt_archive_is_an_error_that_names_it() {
    let damaged_at = |index: usize| {
        let mut archive = gzip(b"alpha\nbeta\ngamma\n");
        let index = index.min(archive.len() - 5);
        archive[index] ^= 1;
        read("t.gz", archive, "")
    };
    damaged_at(0).fails_with(&["t.gz", "neither gzip nor zstd"]);
    damaged_at(usize::MAX).fails_with(&["t.gz", "truncated or corrupt"]);
}

#[test]
fn other_and_nested_archives_are_not_taken_for_keys() {
    read("-", b"\xfd7zXZ\0\0\x04", "").fails_with(&["xz", "unpack"]);
    read("t.txt", b"BZh91AY&SY\x19\x93", "").fails_with(&["bzip2", "unpack"]);
    read("t.gz", gzip(&zstd(b"a\n")), "").fails_with(&["another archive"]);
}
