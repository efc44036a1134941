//! Redis's commands that Seawall lacks, so that each can say so.

use super::spec::{Command, unsupported};

/// A group, the error for it, and its commands.
pub const UNSUPPORTED: &[(&str, &str, &str)] = &[
    (
        "stream",
        "ERR Seawall does not support streams",
        "xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup xrevrange xsetid xtrim",
    ),
    (
        "geo",
        "ERR Seawall does not support geospatial indexes",
        "geoadd geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch geosearchstore",
    ),
    (
        "hyperloglog",
        "ERR Seawall does not support HyperLogLog",
        "pfadd pfcount pfdebug pfmerge pfselftest",
    ),
    (
        "hash",
        "ERR Seawall does not support TTLs on hash fields",
        "hexpire hexpireat hexpiretime hpersist hpexpire hpexpireat hpexpiretime hpttl httl",
    ),
    ("scripting", "ERR Seawall does not support functions; use EVAL", "fcall fcall_ro function"),
    ("server", "ERR Seawall does not support modules", "module"),
    (
        "server",
        "ERR This instance has cluster support disabled",
        "asking cluster readonly readwrite restore-asking",
    ),
    ("server", "ERR Seawall does not support the append-only file", "bgrewriteaof waitaof"),
    ("server", "ERR Seawall does not support this command", "debug failover lolwut migrate"),
];

pub fn commands() -> impl Iterator<Item = Command> {
    UNSUPPORTED.iter().flat_map(|&(group, error, names)| {
        names.split(' ').map(move |name| Command { group, ..unsupported(name, error) })
    })
}
