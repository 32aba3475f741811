//! The memory that this process's control group allows it.

use std::fs;
use std::path::Path;

/// The lowest limit of the group and those above it, under either version of cgroups.
pub(super) fn memory_limit() -> Option<usize> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&groups, Path::new("/sys/fs/cgroup"))
}

/// Each line of `groups` is `id:controllers:path`. In a container that path may be the host's, of which
/// only the end is mounted; the walk upwards then finds the limit at the mount's root.
fn lowest_limit(groups: &str, root: &Path) -> Option<usize> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            _ if controllers.split(',').any(|it| it == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        let limit_of = |group| {
            let text = fs::read_to_string(root.join(controllers).join(group).join(file)).ok()?;
            text.trim().parse().ok()
        };
        Path::new(group).ancestors().filter_map(limit_of).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pods/memory.max", "4096\n"),
            ("pods/one/memory.max", "max\n"),
            ("pods/two/memory.max", "1024\n"),
            ("memory/memory.limit_in_bytes", "2048\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limit = |groups| lowest_limit(groups, root.path());
        assert_eq!(limit("0::/pods/one\n"), Some(4096));
        assert_eq!(limit("0::/pods/two\n"), Some(1024));
        assert_eq!(limit("0::/\n"), None);
        assert_eq!(
            limit("5:cpu:/pods/two\n4:memory:/docker/0a1b\n"),
            Some(2048)
        );
    }
}
