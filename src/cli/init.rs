//! `skillwatch init`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anstream::println;
use anyhow::{Context, bail};
use clap::Args;

use super::look::{self, paint};
use super::{CONFIG_PLACES, Config, Exit};

const STARTER_CONFIG: &str = include_str!("../../config/skillwatch.yaml");
const STARTER_PROBE: &str = include_str!("../../probes/hello.yaml");

#[derive(Args)]
pub struct Options {}

pub fn run(config: &Config, _: &Options) -> anyhow::Result<Exit> {
    let path = config.0.clone().unwrap_or_else(|| PathBuf::from(CONFIG_PLACES[0]));
    if path.exists() {
        bail!(
            "{} already exists, and nothing was changed; edit it, or name another file with --config",
            path.display()
        );
    }
    create(&path, STARTER_CONFIG)?;
    let probes = path.with_file_name("probes");
    if !probes.exists() {
        create(&probes.join("hello.yaml"), STARTER_PROBE)?;
    }
    println!(
        "\nAdd your skills to them, then:\n  skillwatch probe    try them once\n  skillwatch run      keep watching"
    );
    Ok(Exit::Fine)
}

fn create(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        File::create_new(path)?.write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot create {}", path.display()))?;
    println!("{} {}", paint(look::GOOD, "✓ wrote"), path.display());
    Ok(())
}
