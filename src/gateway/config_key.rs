//! Names the files in which the gateways of one config keep what they learn.

use std::path::Path;

use sha2::{Digest, Sha256};

/// The same from any working folder. `config` is a file, or a URL.
pub(super) fn config_key(config: &Path) -> String {
    // The config itself may be a link that is pointed at each new version, so that is not followed.
    let in_real_folder = || {
        let absolute = std::path::absolute(config).ok()?;
        let folder = absolute.parent()?.canonicalize().ok()?;
        Some(folder.join(absolute.file_name()?))
    };
    let path = in_real_folder().or_else(|| config.canonicalize().ok());
    let path = path.as_deref().unwrap_or(config);
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..16])
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_to_the_folder_is_followed_and_one_to_the_file_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("real")).unwrap();
        symlink(path("real"), path("other")).unwrap();
        let mut keys = Vec::new();
        for version in ["v1.yaml", "v2.yaml"] {
            fs::write(path(version), "").unwrap();
            symlink(path(version), path("real/config.yaml")).unwrap();
            keys.extend(["real/config.yaml", "other/config.yaml"].map(|it| config_key(&path(it))));
            fs::remove_file(path("real/config.yaml")).unwrap();
        }
        keys.dedup();
        assert_eq!(keys.len(), 1);
        assert_ne!(keys[0], config_key(&path("v1.yaml")));
    }
}
