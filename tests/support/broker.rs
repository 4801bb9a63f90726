//! The built binary, serving on free ports in a temporary directory.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::wait_for;

pub const BINARY: &str = env!("CARGO_BIN_EXE_restante");

/// How to start a broker.
#[derive(Clone, Default)]
pub struct Launch {
    pub arguments: Vec<String>,
    /// The text of its config file.
    pub config: String,
    /// Makes both listeners `ssl://`.
    pub tls: bool,
    /// Shell commands that run in its process first, such as `ulimit -n 256`.
    pub prelude: String,
}

impl Launch {
    pub fn start(self) -> Broker {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("config.toml"), &self.config).unwrap();
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        let mut broker = Broker {
            process: self.spawn(&directory, any_port, any_port),
            address: any_port,
            http: any_port,
            launch: self,
            directory,
        };
        assert!(broker.becomes_ready(), "the broker did not start");
        broker
    }

    fn spawn(&self, directory: &TempDir, clients: SocketAddr, http: SocketAddr) -> Child {
        let scheme = if self.tls { "ssl" } else { "tcp" };
        Command::new("sh")
            .args(["-ec", &format!("{}\nexec \"$@\"", self.prelude), "sh"])
            .args([BINARY, "serve", "--config", "config.toml"])
            .args(["--listen", &format!("{scheme}://{clients}")])
            .args(["--http", &format!("{scheme}://{http}")])
            .args(&self.arguments)
            .current_dir(directory)
            .env_remove("RUST_LOG")
            .stdin(Stdio::null())
            .stderr(File::create(directory.path().join("log")).unwrap())
            .spawn()
            .unwrap()
    }
}

/// Killed when dropped. If the test is failing, its log is printed.
pub struct Broker {
    pub address: SocketAddr,
    pub http: SocketAddr,
    process: Child,
    launch: Launch,
    directory: TempDir,
}

impl Broker {
    pub fn start() -> Self {
        Launch::default().start()
    }

    pub fn with_config(config: &str) -> Self {
        let config = config.to_owned();
        Launch {
            config,
            ..Launch::default()
        }
        .start()
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("restante-data")
    }

    /// What it has logged since its last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(text, || self.log().contains(text).then_some(()));
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the broker to exit", || self.process.try_wait().unwrap())
    }

    /// `kill -9`, unless it has exited already.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Kills it if it runs, and starts it again on the same data and ports.
    pub fn restart(&mut self) {
        self.kill();
        wait_for("the ports to be free", || {
            self.process = self.launch.spawn(&self.directory, self.address, self.http);
            let is_ready = self.becomes_ready();
            assert!(is_ready || self.log().contains("cannot listen"));
            is_ready.then_some(())
        });
    }

    /// Restarts it with another config file.
    pub fn reconfigure(&mut self, config: &str) {
        fs::write(self.directory.path().join("config.toml"), config).unwrap();
        self.restart();
    }

    /// The number in a line of `/proc/PID/status`, such as `Threads`, or `RssAnon` in KiB.
    pub fn status(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let rest = status.lines().find_map(|line| line.strip_prefix(field));
        let number = rest.unwrap().split_whitespace().nth(1);
        number.unwrap().parse().unwrap()
    }

    /// The processor time that it has used, in clock ticks.
    pub fn ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        let user_and_system = stat.split(' ').skip(13).take(2);
        user_and_system.map(|it| it.parse::<u64>().unwrap()).sum()
    }

    /// False if it exits instead.
    fn becomes_ready(&mut self) -> bool {
        let is_ready = wait_for("the broker to start", || match self.process.try_wait() {
            Ok(None) => self.log().contains("] ready\n").then_some(true),
            _ => Some(false),
        });
        if is_ready {
            self.address = self.logged_address("listening for clients on ");
            self.http = self.logged_address("listening for HTTP on ");
        }
        is_ready
    }

    fn logged_address(&self, lead: &str) -> SocketAddr {
        let log = self.log();
        let (_, address) = log.lines().find_map(|it| it.split_once(lead)).unwrap();
        address.parse().unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The broker's log:\n{}", self.log());
        }
    }
}
