//! What a node has of a declared resource: a count, or devices that are told apart by id.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::text::is_separator;
use super::{Attributes, Invalid, OsText, is_default, plain, serde_as_text};

/// One unit of a resource that has ids. Letter case matters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(Arc<str>);

impl DeviceId {
    const MAX_BYTES: usize = 128;

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Such as `left,right`.
    pub fn join<'a>(ids: impl IntoIterator<Item = &'a Self>) -> String {
        Vec::from_iter(ids.into_iter().map(Self::as_str)).join(",")
    }
}

impl FromStr for DeviceId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_allowed = |c: char| c.is_ascii_graphic() && !",=\"\\#".contains(c);
        if !(1..=Self::MAX_BYTES).contains(&text.len()) || !text.chars().all(is_allowed) {
            return Err(Invalid(format!(
                "'{}' cannot be an id; use up to {} ASCII characters, with no blank and none of \
                 , = \" \\ #",
                plain(String::from_iter(text.chars().take(40))),
                Self::MAX_BYTES
            )));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(DeviceId);

/// Spools and the history store this, so fields are only ever added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub id: DeviceId,
    /// The files under `/dev` that only the jobs which hold it may open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<OsText>,
    /// What `require_gpus` reads, as the texts of ClassAd expressions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: Attributes,
    /// How many jobs may hold it at once.
    pub max_jobs: u32,
    /// It is given to no job, and its nodes are still denied to all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_offline: bool,
}

impl Device {
    /// For one job at a time, with no nodes and no properties.
    pub fn new(id: DeviceId) -> Self {
        Self { id, nodes: vec![], properties: <_>::default(), max_jobs: 1, is_offline: false }
    }

    pub fn shares_a_node(&self, other: &Self) -> bool {
        self.nodes.iter().any(|node| other.nodes.contains(node))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Inventory {
    Count(u32),
    Devices(Vec<Device>),
}

impl Inventory {
    pub const MAX_COUNT: u32 = 1_000_000_000;
    pub const MAX_DEVICES: usize = 1024;

    /// Ids between commas or blanks. As in HTCondor, an id that is listed twice takes two jobs.
    pub fn of_ids(list: &str) -> Result<Self, Invalid> {
        let mut devices: Vec<Device> = Vec::new();
        let words = list.split(is_separator).filter(|it| !it.is_empty());
        for (index, word) in words.enumerate() {
            if index == Self::MAX_DEVICES {
                return Err(Self::too_many());
            }
            match devices.iter_mut().find(|device| device.id.as_str() == word) {
                Some(device) => device.max_jobs += 1,
                None => devices.push(Device::new(word.parse()?)),
            }
        }
        Ok(Self::Devices(devices))
    }

    fn too_many() -> Invalid {
        Invalid(format!("a resource has at most {} ids; give a count instead", Self::MAX_DEVICES))
    }

    pub fn check(&self) -> Result<(), Invalid> {
        match self {
            Self::Count(count) if *count > Self::MAX_COUNT => {
                Err(Invalid(format!("a resource's count is at most {}", Self::MAX_COUNT)))
            }
            Self::Count(_) => Ok(()),
            Self::Devices(devices) if devices.len() > Self::MAX_DEVICES => Err(Self::too_many()),
            Self::Devices(devices) => {
                let mut ids = Vec::from_iter(devices.iter().map(|device| &device.id));
                ids.sort_unstable();
                let twice = ids.windows(2).find(|pair| pair[0] == pair[1]);
                twice
                    .map_or(Ok(()), |it| Err(Invalid(format!("two devices have the id {}", it[0]))))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_is_listed_twice_takes_two_jobs() {
        let Ok(Inventory::Devices(devices)) = Inventory::of_ids("b, a b,") else { panic!() };
        let shares = devices.iter().map(|device| (device.id.as_str(), device.max_jobs));
        assert!(shares.eq([("b", 2), ("a", 1)]));
    }

    #[test]
    fn odd_ids_and_long_lists_are_refused() {
        for list in ["a=b", "\"a\"", "a\x1b", &"a".repeat(129), &"a ".repeat(1025)] {
            assert!(Inventory::of_ids(list).is_err(), "{list}");
        }
        let device = Device::new("a".parse().unwrap());
        assert!(Inventory::Devices(vec![device.clone(), device]).check().is_err());
    }
}
