//! The process's limit on open files, which sockets count against.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub fn limit() -> usize {
    let current = getrlimit(Resource::Nofile).current;
    current.map_or(usize::MAX, |limit| limit as usize)
}

/// Raises the soft limit to the hard one.
pub fn raise_limit() -> std::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}
