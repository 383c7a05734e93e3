//! The running kernel's version.

/// As `uname -r` prints it.
pub fn release() -> String {
    let name = nix::sys::utsname::uname().ok();
    name.map(|name| name.release().to_string_lossy().into_owned()).unwrap_or_default()
}

/// The first two numbers of a release. What cannot be read counts as 0, and so as old.
/// `procfs` refuses a release that has no third number.
pub fn version(release: &str) -> (u32, u32) {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::version;

    #[test]
    fn versions_compare_as_numbers() {
        assert_eq!(version("5.14.0-503.11.1.el9_5.x86_64"), (5, 14));
        assert_eq!(version("6.1-rc2"), (6, 1));
        assert!(version("5.9.1") < (5, 16) && version("") < (5, 16));
    }
}
