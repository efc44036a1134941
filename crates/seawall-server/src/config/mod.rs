//! Settings, under Redis's names.

mod forms;
mod table;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;

pub(crate) use self::forms::{
    Addresses, ClientAuth, OutputLimit, OutputLimits, Port, Primary, SavePoints,
};
pub use self::table::Setting;
use crate::keyspace::Classes;
use crate::machine;
use crate::store::Eviction;

/// A setting that was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// No setting has this name.
    #[error("there is no setting named {0:?}")]
    Unknown(String),
    /// The value is not one that the setting takes.
    #[error("{name}: {reason}")]
    Invalid {
        /// The setting.
        name: &'static str,
        /// What is wrong.
        reason: String,
    },
}

/// A server's settings. Names and values are those of the command line and of `CONFIG SET`.
#[derive(Clone)]
pub struct Config {
    pub(crate) port: Port,
    pub(crate) bind: Addresses,
    pub(crate) unixsocket: Option<PathBuf>,
    pub(crate) unixsocketperm: u32,
    pub(crate) tls_port: Port,
    pub(crate) tls_cert_file: Option<PathBuf>,
    pub(crate) tls_key_file: Option<PathBuf>,
    pub(crate) tls_ca_cert_file: Option<PathBuf>,
    pub(crate) tls_auth_clients: ClientAuth,
    pub(crate) tls_replication: bool,
    pub(crate) threads: usize,
    pub(crate) protected_mode: bool,
    pub(crate) requirepass: String,
    pub(crate) users: Vec<String>,
    pub(crate) aclfile: Option<PathBuf>,
    pub(crate) acllog_max_len: usize,
    pub(crate) maxmemory: usize,
    pub(crate) maxmemory_policy: Eviction,
    pub(crate) maxclients: usize,
    pub(crate) timeout: u64,
    pub(crate) tcp_keepalive: u64,
    pub(crate) tcp_backlog: i32,
    pub(crate) proto_max_bulk_len: usize,
    pub(crate) client_query_buffer_limit: usize,
    pub(crate) client_output_buffer_limit: OutputLimits,
    pub(crate) notify_keyspace_events: Classes,
    pub(crate) tracking_table_max_keys: usize,
    pub(crate) busy_reply_threshold: u64,
    pub(crate) script_memory_limit: usize,
    pub(crate) slowlog_log_slower_than: i64,
    pub(crate) slowlog_max_len: usize,
    pub(crate) dir: PathBuf,
    pub(crate) dbfilename: String,
    pub(crate) save: SavePoints,
    pub(crate) stop_writes_on_bgsave_error: bool,
    pub(crate) replicaof: Option<Primary>,
    pub(crate) masterauth: String,
    pub(crate) masteruser: String,
    pub(crate) repl_backlog_size: usize,
    pub(crate) repl_timeout: u64,
    pub(crate) repl_ping_replica_period: u64,
    pub(crate) min_replicas_to_write: usize,
    pub(crate) min_replicas_max_lag: u64,
    pub(crate) replica_priority: u32,
    pub(crate) replica_serve_stale_data: bool,
    pub(crate) replica_announce_ip: String,
    pub(crate) replica_announce_port: u16,
    /// The values given to settings that have no effect.
    inert: BTreeMap<&'static str, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: Port::Number(6379),
            bind: Addresses::loopback(),
            unixsocket: None,
            unixsocketperm: 0o700,
            tls_port: Port::Closed,
            tls_cert_file: None,
            tls_key_file: None,
            tls_ca_cert_file: None,
            tls_auth_clients: ClientAuth::Required,
            tls_replication: false,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            protected_mode: true,
            requirepass: String::new(),
            users: Vec::new(),
            aclfile: None,
            acllog_max_len: 128,
            maxmemory: machine::memory_limit() / 4 * 3,
            maxmemory_policy: Eviction::default(),
            maxclients: 10_000,
            timeout: 0,
            tcp_keepalive: 300,
            tcp_backlog: 511,
            proto_max_bulk_len: 512 << 20,
            client_query_buffer_limit: 1 << 30,
            client_output_buffer_limit: OutputLimits::default(),
            notify_keyspace_events: Classes::NONE,
            tracking_table_max_keys: 1_000_000,
            busy_reply_threshold: 5000,
            script_memory_limit: 256 << 20,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            dir: ".".into(),
            dbfilename: "dump.rdb".into(),
            save: SavePoints(vec![(3600, 1), (300, 100), (60, 10_000)]),
            stop_writes_on_bgsave_error: true,
            replicaof: None,
            masterauth: String::new(),
            masteruser: String::new(),
            repl_backlog_size: 10 << 20,
            repl_timeout: 60,
            repl_ping_replica_period: 10,
            min_replicas_to_write: 0,
            min_replicas_max_lag: 10,
            replica_priority: 100,
            replica_serve_stale_data: true,
            replica_announce_ip: String::new(),
            replica_announce_port: 0,
            inert: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Changes a setting. Each `user` adds a user.
    pub fn set(&mut self, name: &str, value: &str) -> Result<&mut Self, ConfigError> {
        let setting = Setting::named(name).ok_or_else(|| ConfigError::Unknown(name.into()))?;
        let invalid = |reason| ConfigError::Invalid { name: setting.name(), reason };
        setting.write(self, value).map_err(invalid)?;
        Ok(self)
    }

    /// The port that replicas and tools are told of.
    pub(crate) fn listening_port(&self) -> u16 {
        let is_tls = self.tls_replication || self.port == Port::Closed;
        if is_tls && self.tls_port != Port::Closed { self.tls_port } else { self.port }.number()
    }

    /// A setting's value, as `CONFIG GET` gives it.
    pub fn get(&self, name: &str) -> Option<String> {
        Setting::named(name).map(|setting| setting.read(self))
    }
}

/// Leaves out the values, some of which are passwords.
impl std::fmt::Debug for Config {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Config").finish_non_exhaustive()
    }
}
