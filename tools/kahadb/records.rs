//! The journal's records, with the fields that an import needs. Each is a type byte and a protobuf
//! message with its length before it.

use prost::{DecodeError, Message};
use restante::message::{Address, AddressKind, Xid};

#[derive(Clone, Message)]
pub struct Destination {
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(string, tag = 2)]
    name: String,
}

impl Destination {
    /// `None` for a temporary destination, which ends with the broker.
    pub fn address(&self) -> Option<Address> {
        address(self.kind, &self.name)
    }
}

pub fn address(kind: i32, name: &str) -> Option<Address> {
    let kind = match kind {
        0 => AddressKind::Queue,
        1 => AddressKind::Topic,
        _ => return None,
    };
    Some(Address {
        kind,
        name: name.into(),
    })
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Transaction {
    /// Its two fields share one tag, which no protobuf library reads, so it stays encoded.
    #[prost(bytes, optional, tag = 1)]
    local: Option<Vec<u8>>,
    #[prost(message, optional, tag = 2)]
    xa: Option<XaId>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
struct XaId {
    #[prost(int32, tag = 1)]
    format: i32,
    #[prost(bytes, tag = 2)]
    branch: Vec<u8>,
    #[prost(bytes, tag = 3)]
    global: Vec<u8>,
}

impl Transaction {
    pub fn xid(&self) -> Option<Xid> {
        self.xa.clone().map(
            |XaId {
                 format,
                 branch,
                 global,
             }| Xid {
                format,
                global,
                branch,
            },
        )
    }
}

#[derive(Message)]
pub struct Add {
    #[prost(message, optional, tag = 1)]
    pub transaction: Option<Transaction>,
    #[prost(message, required, tag = 2)]
    pub destination: Destination,
    #[prost(string, tag = 3)]
    pub id: String,
    /// An OpenWire frame.
    #[prost(bytes, tag = 4)]
    pub message: Vec<u8>,
    #[prost(bool, tag = 6)]
    pub has_priorities: bool,
}

#[derive(Message)]
struct Update {
    #[prost(message, required, tag = 1)]
    add: Add,
}

#[derive(Message)]
pub struct Remove {
    #[prost(message, optional, tag = 1)]
    pub transaction: Option<Transaction>,
    #[prost(message, required, tag = 2)]
    pub destination: Destination,
    #[prost(string, tag = 3)]
    pub id: String,
    #[prost(string, optional, tag = 5)]
    pub subscription: Option<String>,
}

#[derive(Message)]
struct Outcome {
    #[prost(message, required, tag = 1)]
    transaction: Transaction,
}

#[derive(Message)]
pub struct Subscription {
    #[prost(message, required, tag = 1)]
    pub destination: Destination,
    #[prost(string, tag = 2)]
    pub key: String,
    #[prost(bool, tag = 3)]
    pub retroactive: bool,
    /// An OpenWire frame. Without it, the record ends the subscription.
    #[prost(bytes, optional, tag = 4)]
    pub definition: Option<Vec<u8>>,
}

#[derive(Message)]
struct RemoveDestination {
    #[prost(message, required, tag = 1)]
    destination: Destination,
}

#[derive(Message)]
pub struct AddJob {
    #[prost(string, tag = 2)]
    pub id: String,
    #[prost(int32, tag = 7)]
    pub repeat: i32,
    #[prost(bytes, tag = 8)]
    pub message: Vec<u8>,
    #[prost(int64, tag = 9)]
    pub due: i64,
}

#[derive(Message)]
pub struct Reschedule {
    #[prost(string, tag = 2)]
    pub id: String,
    #[prost(int64, tag = 4)]
    pub due: i64,
    #[prost(int32, tag = 5)]
    pub runs: i32,
}

#[derive(Message)]
struct RemoveJob {
    #[prost(string, tag = 2)]
    id: String,
}

#[derive(Message)]
pub struct RemoveJobs {
    #[prost(int64, tag = 2)]
    pub from: i64,
    #[prost(int64, tag = 3)]
    pub through: i64,
}

pub enum Record {
    Add(Add),
    Update(Add),
    Remove(Remove),
    Prepare(Transaction),
    Commit(Transaction),
    Rollback(Transaction),
    RemoveDestination(Destination),
    Subscription(Subscription),
    AddJob(AddJob),
    Reschedule(Reschedule),
    RemoveJob(String),
    RemoveJobs(RemoveJobs),
    /// ActiveMQ's notes for itself.
    Note,
}

impl Record {
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        fn read<M: Message + Default>(body: &[u8]) -> Result<M, String> {
            M::decode_length_delimited(body).map_err(|cause: DecodeError| cause.to_string())
        }
        let (&kind, body) = bytes.split_first().ok_or("the record is empty")?;
        Ok(match kind {
            0 | 8 | 9 | 16 => Self::Note,
            1 => Self::Add(read(body)?),
            2 => Self::Remove(read(body)?),
            3 => Self::Prepare(read::<Outcome>(body)?.transaction),
            4 => Self::Commit(read::<Outcome>(body)?.transaction),
            5 => Self::Rollback(read::<Outcome>(body)?.transaction),
            6 => Self::RemoveDestination(read::<RemoveDestination>(body)?.destination),
            7 => Self::Subscription(read(body)?),
            10 => Self::Update(read::<Update>(body)?.add),
            11 => Self::AddJob(read(body)?),
            12 => Self::Reschedule(read(body)?),
            13 => Self::RemoveJob(read::<RemoveJob>(body)?.id),
            14 => Self::RemoveJobs(read(body)?),
            15 => Self::RemoveJobs(RemoveJobs {
                from: i64::MIN,
                through: i64::MAX,
            }),
            _ => return Err(format!("records of type {kind} are unknown")),
        })
    }
}
