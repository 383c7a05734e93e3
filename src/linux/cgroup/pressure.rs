//! Pressure stall information, which the kernel keeps alike for a cgroup and for the machine.

use serde::{Deserialize, Serialize};

use super::directory::Directory;

/// The share of the last ten seconds, in percent, in which some task waited for each resource.
/// `None` where the kernel does not keep it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Pressure {
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    pub io: Option<f64>,
}

impl Pressure {
    fn read(text_of: impl Fn(&str) -> std::io::Result<String>) -> Self {
        let share = |resource| {
            let text = text_of(resource).ok()?;
            let some = procfs::parse_pressure_record(text.lines().next()?).ok()?;
            // The kernel prints two decimals, and widening an `f32` would add more.
            Some((f64::from(some.avg10) * 100.0).round() / 100.0)
        };
        Self { cpu: share("cpu"), memory: share("memory"), io: share("io") }
    }

    pub fn of_machine() -> Self {
        Self::read(|resource| std::fs::read_to_string(format!("/proc/pressure/{resource}")))
    }

    pub(super) fn of_cgroup(directory: &Directory) -> Self {
        Self::read(|resource| directory.read(&format!("{resource}.pressure")))
    }

    /// Each resource whose pressure is known, by the kernel's name for it.
    pub fn known(self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [("cpu", self.cpu), ("memory", self.memory), ("io", self.io)];
        all.into_iter().filter_map(|(resource, share)| Some((resource, share?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_average_of_some_counts_and_the_rest_is_unknown() {
        let pressure = Pressure::read(|resource| match resource {
            "cpu" => {
                Ok("some avg10=12.50 avg60=3.00 avg300=0.00 total=9\nfull avg10=1.00 total=1\n"
                    .into())
            }
            "memory" => Ok(String::new()),
            _ => Err(std::io::ErrorKind::Unsupported.into()),
        });
        assert_eq!(pressure.known().collect::<Vec<_>>(), [("cpu", 12.5)]);
    }

    #[test]
    fn every_share_is_the_number_that_the_kernel_printed() {
        for hundredths in 0..=10_000 {
            let share = format!("{}.{:02}", hundredths / 100, hundredths % 100);
            let line = format!("some avg10={share} avg60=0.00 avg300=0.00 total=0\n");
            assert_eq!(Pressure::read(|_| Ok(line.clone())).io, share.parse().ok());
        }
    }
}
