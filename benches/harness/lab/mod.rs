//! The processes and the scratch space that runs use.
//!
//! Restante and JetStream start afresh for each run. The JVMs are kept, so that they stay warm,
//! and are suspended between their runs, so that their compilers and timers disturb nobody.

mod broker;
mod jms;
pub mod meter;
mod process;
mod product;
mod slow_drive;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tempfile::TempDir;

pub use broker::{Broker, Settings, Transport};
pub use jms::JmsDriver;
pub use product::{Product, output_of};

use self::slow_drive::SlowDrive;
use crate::Result;
use crate::load::{Load, Pace, Traffic, Until};

/// In units of a run's length.
const WARM_UP: f64 = 0.25;
const FIRST_WARM_UP_OF_ACTIVEMQ: f64 = 10.0;

/// A directory for scratch files, with the ActiveMQ that keeps its store there.
struct Site {
    scratch: PathBuf,
    activemq: Option<Broker>,
}

pub struct Lab {
    /// How long a run publishes for, unless its workload needs longer.
    pub run_length: Duration,
    /// The build that runs use in place of the one under test.
    pub baseline: Option<PathBuf>,
    restante: PathBuf,
    site: Site,
    /// The site has to be dropped before its drive.
    slow: Option<(Site, SlowDrive)>,
    jms_driver: Option<JmsDriver>,
    _lock: File,
}

impl Lab {
    /// Keeps its files in `directory`, where it clears away what an interrupted harness left.
    pub fn open(directory: &Path, restante: PathBuf, run_length: Duration) -> Result<Self> {
        let scratch = directory.join("scratch");
        fs::create_dir_all(&scratch)?;
        let lock = File::open(directory)?;
        lock.try_lock()
            .map_err(|cause| format!("is another harness using {directory:?}? {cause}"))?;
        fs::remove_dir_all(&scratch)?;
        fs::create_dir(&scratch)?;
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
        Ok(Self {
            run_length,
            restante,
            baseline: None,
            site: Site {
                scratch,
                activemq: None,
            },
            slow: None,
            jms_driver: None,
            _lock: lock,
        })
    }

    pub fn directory(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("run-", &self.site.scratch)?)
    }

    /// `runs` times the length of a run.
    pub fn until(&self, runs: f64) -> Until {
        Until::time(self.run_length.mul_f64(runs))
    }

    pub fn warm_up(&self) -> Until {
        self.until(WARM_UP)
    }

    pub fn start_restante(&self, settings: Settings<'_>) -> Result<Broker> {
        Broker::restante(
            self.baseline.as_ref().unwrap_or(&self.restante),
            settings,
            self.directory()?,
        )
    }

    /// A failure comes back with the end of the broker's log.
    pub fn with_broker<T>(
        &mut self,
        product: Product,
        settings: Settings<'_>,
        run: impl FnOnce(&mut Self, &mut Broker) -> Result<T>,
    ) -> Result<T> {
        let mut broker = match product {
            Product::Restante => self.start_restante(settings)?,
            Product::JetStream => Broker::jetstream(settings.transport, self.directory()?)?,
            Product::Mosquitto => Broker::mosquitto(self.directory()?)?,
            Product::ActiveMq if settings == Settings::default() => self.warm_activemq()?,
            _ => return Err(format!("{} has no such broker", product.name()).into()),
        };
        let outcome = run(self, &mut broker);
        let value = broker.process.explain(outcome)?;
        if product == Product::ActiveMq {
            broker.process.signal(Signal::STOP)?;
            self.site.activemq = Some(broker);
        }
        Ok(value)
    }

    pub fn on_slow_drive<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (site, drive) = match self.slow.take() {
            Some(slow) => slow,
            None => {
                let drive = SlowDrive::mount(self.directory()?)?;
                (
                    Site {
                        scratch: drive.path().into(),
                        activemq: None,
                    },
                    drive,
                )
            }
        };
        let usual = std::mem::replace(&mut self.site, site);
        let outcome = run(self);
        self.slow = Some((std::mem::replace(&mut self.site, usual), drive));
        outcome
    }

    pub fn with_jms_driver<T>(
        &mut self,
        run: impl FnOnce(&mut JmsDriver) -> Result<T>,
    ) -> Result<T> {
        let mut driver = match self.jms_driver.take() {
            Some(driver) => driver,
            None => JmsDriver::start(self.directory()?)?,
        };
        driver.process.signal(Signal::CONT)?;
        let value = run(&mut driver)?;
        driver.process.signal(Signal::STOP)?;
        self.jms_driver = Some(driver);
        Ok(value)
    }

    fn warm_activemq(&mut self) -> Result<Broker> {
        if let Some(broker) = self.site.activemq.take() {
            broker.process.signal(Signal::CONT)?;
            return Ok(broker);
        }
        let broker = Broker::activemq(self.directory()?)?;
        let mut load = Load::new()?;
        let topic = load.topic(&broker.endpoint, Traffic::USUAL, 4)?;
        load.subscribe(&broker.endpoint, topic)?;
        let until = self.until(FIRST_WARM_UP_OF_ACTIVEMQ);
        load.publish(&[topic], Pace::InFlight(16), until)?;
        Ok(broker)
    }
}
