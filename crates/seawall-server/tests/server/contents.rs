//! All that a server holds, in a form that any two can be compared in.

use std::collections::BTreeMap;

use seawall_testing::{Reply, Server};

/// By database and key: the type, the deadline and the elements.
pub type Contents = BTreeMap<(usize, String), (String, String, Vec<String>)>;

pub fn contents(server: &Server) -> Contents {
    let (mut wire, mut contents) = (server.wire(), Contents::new());
    for database in 0..16 {
        assert_eq!(wire.ask(&format!("SELECT {database}")), "OK");
        for key in wire.call(&["KEYS", "*"]).parts().into_iter().map(|key| key.to_string()) {
            let kind = wire.call(&["TYPE", &key]).to_string();
            let (command, width): (&[&str], _) = match &*kind {
                "string" => (&["MGET", &key], 0),
                "list" => (&["LRANGE", &key, "0", "-1"], 0),
                "set" => (&["SMEMBERS", &key], 1),
                "hash" => (&["HGETALL", &key], 2),
                _ => (&["ZRANGE", &key, "0", "-1", "WITHSCORES"], 0),
            };
            let mut parts = wire.call(command).parts();
            sort_groups(&mut parts, width);
            let elements = parts.into_iter().enumerate().map(|(index, part)| match part.bytes() {
                // Redis 7.0 prints more digits.
                score if kind == "zset" && index % 2 == 1 => {
                    (str::from_utf8(&score).unwrap().parse::<f64>().unwrap() + 0.0).to_string()
                }
                bytes => bytes.escape_ascii().to_string(),
            });
            let entry =
                (kind.clone(), wire.call(&["PEXPIRETIME", &key]).to_string(), elements.collect());
            contents.insert((database, key), entry);
        }
    }
    contents
}

/// Sorts groups of `width` parts. With a width of zero the order matters, and is left alone.
pub fn sort_groups(parts: &mut Vec<Reply>, width: usize) {
    if width > 0 {
        let mut groups: Vec<_> = parts.chunks(width).collect();
        groups.sort();
        *parts = groups.concat();
    }
}

#[track_caller]
pub fn assert_same(one: &Contents, other: &Contents) {
    for key in one.keys().chain(other.keys()) {
        let [one, other] = [one, other].map(|contents| format!("{:?}", contents.get(key)));
        assert!(one == other, "{key:?} is\n{one:.600}\nand\n{other:.600}");
    }
}
