//! Random commands, most of them sound and some not, on a few keys.

use fastrand::Rng;

/// In a template, each lower-case word is drawn from its list, and `a|b` is one of those. `?` makes a
/// word optional, `+` repeats it, and `,` joins words that go together.
const WORDS: &[(&str, &str)] = &[
    ("s", "s1 s2 s3 s1 s2 s3 s1 s2 s3 none l1"),
    ("h", "h1 h2 h1 h2 h1 h2 none s1"),
    ("l", "l1 l2 l3 l1 l2 l3 l1 l2 none z1"),
    ("t", "t1 t2 t3 t1 t2 t3 t1 t2 none h1"),
    ("z", "z1 z2 z3 z1 z2 z3 z1 z2 none t1 s2"),
    ("k", "s1 s2 h1 h2 l1 l2 t1 t2 z1 z2 none"),
    (
        "v",
        "a b c ab 0 1 -7 12 9223372036854775807 1.5 0123 hello-there-this-is-longer-than-22-bytes",
    ),
    ("i", "0 1 2 3 5 -1 -2 -4 0 -1 40 -40 300 x"),
    // Before 7.2, Redis looked at a bitmap's key before its range, so these are always numbers.
    ("j", "0 1 2 3 5 -1 -2 -4 0 -1 40 -40 300"),
    ("n", "0 1 1 2 2 3 7 200 -1 x"),
    ("f", "0 1 2 3 -1 1.5 -2.25 100 inf -inf 4 5 x"),
    ("b", "0 1 2 (1 (2 -inf +inf -inf +inf (1.5 3 x"),
    ("e", "- + - + [a (a [b (c [m5 x"),
    ("w", "u8 i8 u1 i5 u16 i32 u63 i64 u64"),
    ("o", "0 1 7 9 #1 #3 100 -1"),
    ("d", "4000000000 4100000000 4000000001 1 -5 x 9223372036854775"),
];

const COMMANDS: &str = "
    SET s v NX|XX|GET|KEEPTTL? GET|XX|EXAT,d|PXAT,4000000000500?; SET k v; GET s; GETDEL s; GETSET s v; SETNX s v
    GETEX s PERSIST|EXAT,d|NX?; APPEND s v; STRLEN s; GETRANGE s i i; SUBSTR s i i; SETRANGE s n v; MGET k+; MSET s,v+
    MSETNX s,v+; INCR s; DECR s; INCRBY s v; DECRBY s v; INCRBYFLOAT s f|0.1|v; SETEX s 0|-1|x v; PSETEX s 0 v
    LCS s s LEN|IDX? WITHMATCHLEN|MINMATCHLEN,n?; SET s long; APPEND s long
    SETBIT s o 0|1|2; GETBIT s o; BITCOUNT s1 j,j?; BITCOUNT s1 j j BIT|BYTE; BITPOS s1 0|1|2 j,j|j?; BITPOS s1 0|1 j j BIT
    BITOP AND|OR|XOR|NOT s s+; BITFIELD s GET,w,o|SET,w,o,v|INCRBY,w,o,v|OVERFLOW,SAT|OVERFLOW,FAIL+; BITFIELD_RO s GET w o
    HSET h m,v+; HSET h m long; HSET h many-pairs; HMSET h m v; HSETNX h m v; HGET h m; HMGET h m+; HDEL h m+; HLEN h; HEXISTS h m
    HSTRLEN h m; HKEYS h; HVALS h; HGETALL h; HINCRBY h m v; HINCRBYFLOAT h m 0.1|1.5|x; HRANDFIELD h 9000|0 WITHVALUES?
    LPUSH l v+; RPUSH l v+; RPUSH l many; LPUSH l long; LPUSHX l v; RPUSHX l v; LPOP l n?; RPOP l n?; LLEN l; LINDEX l i; LSET l i v|long
    LRANGE l i i; LTRIM l 0|1|i -1|-2|i; LREM l i v; LINSERT l BEFORE|AFTER v|m v; LPOS l v RANK,i|COUNT,n|MAXLEN,n+; LPOS l v
    LMOVE l l LEFT|RIGHT LEFT|RIGHT|UP; RPOPLPUSH l l; LMPOP 2|2|2|1|0|3 l l LEFT|RIGHT COUNT,n?
    SADD t m+; SADD t v+; SADD t many; SREM t m+; SCARD t; SISMEMBER t m; SMISMEMBER t m+; SMEMBERS t; SMOVE t t m; SINTER t+
    SUNION t+; SDIFF t+; SINTERSTORE t t+; SUNIONSTORE t t+; SDIFFSTORE t t+; SINTERCARD 2|2|1|3 t t LIMIT,n?; SRANDMEMBER t 9000|0
    ZADD z f,m+; ZADD z f,m+; ZADD z NX|XX|GT|LT|CH|INCR+ f m; ZADD z many-pairs; ZADD lex 0,m+; ZADD lex 0 v; ZINCRBY z f m; ZREM z m+
    ZCARD z; ZSCORE z m; ZMSCORE z m+; ZRANK z m; ZREVRANK z m; ZCOUNT z b b; ZLEXCOUNT lex e e; ZPOPMIN z n?; ZPOPMAX z n?
    ZRANGE z i i REV? WITHSCORES?; ZRANGE z b b BYSCORE REV? LIMIT,i,i? WITHSCORES?; ZRANGE lex e e BYLEX REV? LIMIT,n,i?
    ZREVRANGE z i i WITHSCORES?; ZRANGEBYSCORE z b b LIMIT,n,i? WITHSCORES?; ZREVRANGEBYSCORE z b b LIMIT,n,i?; ZRANGEBYLEX lex e e
    ZREVRANGEBYLEX lex e e LIMIT,n,i?; ZRANGESTORE z z i i REV?; ZRANGESTORE z z b b BYSCORE; ZREMRANGEBYRANK z i i
    ZREMRANGEBYSCORE z b b; ZREMRANGEBYLEX lex e e; ZMPOP 2|2|1 z z MIN|MAX COUNT,n?; ZINTERCARD 2|1 z z LIMIT,n?
    ZUNION|ZINTER 2|2|3|0 z z WEIGHTS,1|WEIGHTS,2,0.5|WEIGHTS,1,3? AGGREGATE,MIN|AGGREGATE,MAX? WITHSCORES?; ZDIFF 2 z z WITHSCORES?
    ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE z 2 z z; SORT l ALPHA DESC? LIMIT,n,i? STORE,l?; SORT t|z ALPHA? GET,#|GET,s*|GET,h*->m1?
    DEL k; UNLINK k k; EXISTS k+; TOUCH k+; TYPE k; RENAME s s; RENAME l l; RENAMENX k k; COPY k k REPLACE? DB,1|DB,0|DB,99?; MOVE k 0|1|x
    EXPIREAT k d NX|XX|GT|LT? GT|XX?; PEXPIREAT k 4000000000700; EXPIRETIME k; PEXPIRETIME k; PERSIST k; EXPIRE k -1|x; TTL none
    KEYS *|s*|?1|[hl][12]; DBSIZE; SELECT 0|0|0|0|1|16; ECHO v; PING v?; GET; NOPE v+; EVAL script 1 k v
";

/// Commands whose replies differ from run to run, or that would block outside a transaction.
const UNREPEATABLE: &str = "
    SPOP t n?; SET s v EX|PX 500000; EXPIRE k 700000; GETEX s EX 600000; SETEX s 800000 v; SET s3 v PX 1; PEXPIRE l3 2; SWAPDB 0 1
    EVAL popper 2 t l; PUBLISH channel v
";
const IN_TRANSACTION: &str = "
    BLPOP l l 1|x; BRPOP l+ 0; BLMOVE l l LEFT|RIGHT LEFT 1; BRPOPLPUSH l l 0|-1; BLMPOP 1 2 l l RIGHT COUNT,n?; BZPOPMIN z z 1
    BZPOPMAX z 1; BZMPOP 0 2 z z MAX COUNT,n?
";

pub type Command = Vec<String>;

pub struct Traffic {
    dice: Rng,
    templates: Vec<&'static str>,
}

fn templates(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split([';', '\n']).map(str::trim).filter(|template| !template.is_empty())
}

impl Traffic {
    /// Two servers that are sent this give the same replies.
    pub fn repeatable(seed: u64) -> Self {
        Self { dice: Rng::with_seed(seed), templates: templates(COMMANDS).collect() }
    }

    pub fn any(seed: u64) -> Self {
        Self {
            dice: Rng::with_seed(seed),
            templates: templates(COMMANDS).chain(templates(UNREPEATABLE)).collect(),
        }
    }

    /// One command, or a transaction.
    pub fn next(&mut self) -> Vec<Command> {
        if self.dice.u8(..12) > 0 {
            return vec![self.command()];
        }
        let blocking = self.dice.choice(templates(IN_TRANSACTION).collect::<Vec<_>>()).unwrap();
        vec![
            vec!["MULTI".into()],
            self.command(),
            self.expand(blocking),
            self.command(),
            vec!["EXEC".into()],
        ]
    }

    fn command(&mut self) -> Command {
        let template = self.templates[self.dice.usize(..self.templates.len())];
        self.expand(template)
    }

    fn expand(&mut self, template: &str) -> Command {
        let mut command = Vec::new();
        for part in template.split(' ') {
            let (part, times) = match part.split_at(part.len() - 1) {
                (part, "?") => (part, self.dice.usize(..2)),
                (part, "+") => (part, self.dice.usize(1..4)),
                _ => (part, 1),
            };
            for _ in 0..times {
                let choice = self.dice.choice(part.split('|').collect::<Vec<_>>()).unwrap();
                choice.split(',').for_each(|word| command.extend(self.words(word)));
            }
        }
        command
    }

    fn words(&mut self, word: &str) -> Vec<String> {
        let dice = &mut self.dice;
        match word {
            "m" => vec![format!("m{}", if dice.bool() { dice.u16(..6) } else { dice.u16(..300) })],
            "long" => vec!["long".repeat([20, 80, 2500][dice.usize(..3)])],
            "many" => (0..150).map(|_| format!("m{}", dice.u16(..300))).collect(),
            "many-pairs" => (0..150).flat_map(|_| [dice.u16(..200).to_string(), format!("m{}", dice.u16(..300))]).collect(),
            "script" => vec!["return {redis.call('TYPE', KEYS[1]), redis.pcall('APPEND', KEYS[1], ARGV[1]), 1.9}".into()],
            "popper" => vec!["local m = redis.call('SPOP', KEYS[1]) return m and redis.call('RPUSH', KEYS[2], m, math.random(99))".into()],
            _ => {
                let choices = WORDS.iter().find(|list| list.0 == word).map_or(word, |list| list.1);
                vec![dice.choice(choices.split(' ').collect::<Vec<_>>()).unwrap().into()]
            }
        }
    }
}
