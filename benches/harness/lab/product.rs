//! The programs that are measured or that drive a measurement, and whether they are installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::slow_drive::SlowDrive;

/// What the Java client needs on its class path.
pub const JMS_JARS: [&str; 6] = [
    "/usr/share/java/activemq-client.jar",
    "/usr/share/java/hawtbuf.jar",
    "/usr/share/java/slf4j-api.jar",
    "/usr/share/java/slf4j-nop.jar",
    "/usr/share/java/geronimo-jms_1.1_spec.jar",
    "/usr/share/java/geronimo-j2ee-management-1.1-spec.jar",
];
pub const MOSQUITTO: &str = "/usr/sbin/mosquitto";
const ACTIVEMQ_JAR: &str = "/usr/share/activemq/lib/activemq-broker.jar";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Restante,
    ActiveMq,
    JetStream,
    Mosquitto,
    JmsClient,
    SlowDrive,
}

impl Product {
    pub const BROKERS: [Self; 3] = [Self::Restante, Self::ActiveMq, Self::JetStream];
    pub const CHOOSABLE: [Self; 4] = [
        Self::Restante,
        Self::ActiveMq,
        Self::JetStream,
        Self::Mosquitto,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Restante => "Restante",
            Self::ActiveMq => "ActiveMQ",
            Self::JetStream => "JetStream",
            Self::Mosquitto => "Mosquitto",
            Self::SlowDrive => "The slow drive",
            Self::JmsClient => "Java JMS client",
        }
    }

    /// A JVM is slow until it has compiled what it runs.
    pub fn rehearsals(self) -> u32 {
        match self {
            Self::Restante | Self::JetStream | Self::Mosquitto | Self::SlowDrive => 0,
            Self::ActiveMq => 1,
            Self::JmsClient => 3,
        }
    }

    /// Its version, or else what is missing.
    pub fn version(self) -> Result<String, &'static str> {
        match self {
            Self::Restante => Ok(env!("CARGO_PKG_VERSION").into()),
            Self::ActiveMq => {
                debian_version("activemq", ACTIVEMQ_JAR).ok_or("`apt-get install activemq`")
            }
            Self::JetStream => output_of(Command::new(nats_server()).arg("--version"))
                .map(|line| line.replace(": v", " "))
                .ok_or("`apt-get install nats-server`"),
            Self::Mosquitto => {
                debian_version("mosquitto", MOSQUITTO).ok_or("`apt-get install mosquitto`")
            }
            Self::SlowDrive if SlowDrive::is_possible() => Ok("ext4 on a loop device".into()),
            Self::SlowDrive => Err("root, FUSE and loop devices"),
            Self::JmsClient => output_of(Command::new("javac").arg("--version"))
                .zip(debian_version("libactivemq-java", JMS_JARS[0]))
                .map(|(java, client)| format!("{client} on {}", java.replace("javac", "Java")))
                .ok_or("`apt-get install default-jdk-headless libactivemq-java`"),
        }
    }
}

/// Debian puts it outside an ordinary user's `PATH`.
pub fn nats_server() -> PathBuf {
    let debian = Path::new("/usr/sbin/nats-server");
    let path = if debian.exists() {
        debian
    } else {
        Path::new("nats-server")
    };
    path.into()
}

pub fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// `file` has to be there too, since the package database remembers what was removed.
fn debian_version(package: &str, file: &str) -> Option<String> {
    let query = ["--show", "--showformat=${source:Upstream-Version}", package];
    output_of(Command::new("dpkg-query").args(query)).filter(|_| Path::new(file).exists())
}
