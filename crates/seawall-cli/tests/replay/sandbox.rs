//! Running the binary in a scratch directory.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// A directory of traces, removed when dropped.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        fs::write(sandbox.path(name), contents).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `seawall replay` with `args`, which are split at spaces.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
        command.current_dir(&self.0).arg("replay").args(args.split_whitespace());
        command.stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &str) -> Run {
        Run(self.command(args).output().unwrap())
    }

    /// Runs with the file `name` as standard input.
    pub fn run_from(&self, name: &str, args: &str) -> Run {
        Run(self.command(args).stdin(File::open(self.path(name)).unwrap()).output().unwrap())
    }
}

/// Reads a trace named `name`, or standard input if that is `-`.
pub fn read(name: &str, contents: impl AsRef<[u8]>, options: &str) -> Run {
    let args = format!("{name} --capacity 10 --policy lru {options}");
    Sandbox::with(name, contents).run_from(name, &args)
}

/// A finished run.
pub struct Run(pub Output);

impl Run {
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into_owned()
    }

    /// The output of a run that must have succeeded with nothing to remark on.
    #[track_caller]
    pub fn stdout(&self) -> &str {
        assert_eq!((self.0.status.code(), self.stderr().as_str()), (Some(0), ""));
        str::from_utf8(&self.0.stdout).unwrap()
    }

    /// The requests and the distinct keys that the table reports.
    #[track_caller]
    pub fn counts(&self) -> (usize, usize) {
        let heading = self.stdout().lines().next().unwrap().replace(',', "");
        let mut numbers = heading.split(' ').filter_map(|word| word.parse().ok());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }

    /// Asserts that the run failed with one line that has all of `phrases`.
    #[track_caller]
    pub fn fails_with(&self, phrases: &[&str]) {
        self.exits_with(1, phrases);
        assert_eq!(self.stderr().lines().count(), 1, "{}", self.stderr());
    }

    /// Asserts that the command line was refused with a message that has all of `phrases`.
    #[track_caller]
    pub fn is_misuse(&self, phrases: &[&str]) {
        self.exits_with(2, phrases);
    }

    #[track_caller]
    fn exits_with(&self, code: i32, phrases: &[&str]) {
        let stderr = self.stderr();
        assert_eq!(self.0.status.code(), Some(code), "{stderr}");
        assert_eq!(self.0.stdout, b"");
        for phrase in phrases {
            assert!(stderr.contains(phrase), "{phrase:?} is not in: {stderr}");
        }
    }
}
