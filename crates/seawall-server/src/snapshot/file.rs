//! Replacing the snapshot file all at once.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::config::Config;

/// The next snapshot, beside the last. It always has one name, so crashes leave one such file at most.
pub struct Draft {
    file: File,
    path: PathBuf,
    target: Option<PathBuf>,
}

impl Draft {
    pub fn create(config: &Config) -> io::Result<Self> {
        let path = config.dir.join(format!("{}.tmp", config.dbfilename));
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        // Another server may share the folder, and may have published this very file meanwhile.
        if file.try_lock().is_err() || fs::metadata(&path)?.ino() != file.metadata()?.ino() {
            return Err(io::Error::other(format!("another process is writing {}", path.display())));
        }
        file.set_len(0)?;
        let target = config.dir.join(&config.dbfilename);
        if let Ok(last) = fs::metadata(&target) {
            file.set_permissions(last.permissions())?;
        }
        Ok(Self { file, path, target: Some(target) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn publish(mut self) -> io::Result<File> {
        self.file.sync_all()?;
        self.target.as_ref().map(|target| fs::rename(&self.path, target)).transpose()?;
        self.target = None;
        self.path.parent().map(|folder| File::open(folder)?.sync_all()).transpose()?;
        self.file.try_clone()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.target.is_some() {
            _ = fs::remove_file(&self.path);
        }
    }
}
