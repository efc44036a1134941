//! `seawall replay`, run as a user runs it.

mod archives;
mod arguments;
mod lines;
mod plot;
mod results;
mod sandbox;
mod tables;
