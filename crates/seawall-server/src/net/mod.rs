//! Sockets and the threads that serve them. Each connection belongs to one worker for life.

mod connection;
mod listener;
mod tls;
mod transport;
mod worker;

pub use self::listener::Listeners;
pub use self::tls::Tls;
pub use self::worker::{Mail, Worker};
