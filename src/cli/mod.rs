//! The command line: parses the arguments, sets up the process, and runs one subcommand.
//!
//! `args` defines the subcommands and their help, and each subcommand has a module of its own name.
//! Results go to stdout; logs and progress go to stderr. This is the top layer, so no other module
//! imports it, and it never decides a skill's status itself.

mod adhoc;
mod alert_test;
mod args;
mod assume_reads;
mod call_estimate;
mod config_file;
mod demo;
mod exit;
mod folding;
mod found_configs;
mod gateway;
mod gateway_install;
mod history;
mod init;
mod junit;
mod list_options;
mod login;
mod logs;
mod params;
mod pin;
mod probe;
mod probe_daemon;
mod probe_report;
mod remote;
mod runner;
mod search;
mod signals;
mod silence;
mod status;
mod style;
mod validate;
mod watch;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::args::{Cli, Command};
use self::config_file::ConfigFile;
use self::exit::Exit;
use self::logs::ProcessRole;
use crate::control::{self, ControlRequest};
use crate::registry::InvalidConfig;
use crate::transport::reaper;
use crate::{daemon, limits};

/// The limit on open files that we ask for. Each running probe holds a few descriptors, so the
/// common default of 1024 is too low.
const WANTED_OPEN_FILES: u64 = 65_536;

/// Runs the command named by the process's arguments, and returns its exit code.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if matches!(cli.command, Command::Reap) {
        reaper::reap();
        return ExitCode::SUCCESS;
    }
    let role = match &cli.command {
        Command::Run => ProcessRole::Daemon,
        Command::Gateway(options) if options.serves() => ProcessRole::Daemon,
        _ => ProcessRole::Command,
    };
    cli.logs.install(role);
    raise_open_file_limit();
    reaper::adopt_orphans();
    let exit = match run_in_runtime(cli) {
        Ok(exit) => exit,
        Err(error) => {
            print_error(&error, role);
            exit_for(&error)
        }
    };
    ExitCode::from(exit as u8)
}

fn run_in_runtime(cli: Cli) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_stack_size(limits::THREAD_STACK_BYTES)
        .enable_all()
        .build()
        .context("cannot start the async runtime")?;
    let result = runtime.block_on(run(cli));
    // A DNS lookup cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_background();
    result
}

async fn run(cli: Cli) -> anyhow::Result<Exit> {
    let config = ConfigFile::new(cli.config);
    match cli.command {
        Command::Demo { stay } => demo::run(signals::stop_command()?, stay).await,
        Command::Init(options) => init::run(&config, &options).await,
        Command::Validate(options) => validate::run(&config.path()?, &options),
        Command::Probe(options) => probe::run(&config, &options).await,
        Command::Params(options) => params::run(&config.path()?, &options).await,
        Command::Login(options) => login::log_in(&config, &options).await,
        Command::Logout(choice) => login::log_out(&config, &choice).await,
        Command::Run => {
            daemon::run(&config.path()?, signals::stop_daemon()?).await?;
            Ok(Exit::Success)
        }
        Command::Gateway(options) => gateway::run(&config, &options).await,
        Command::Search(options) => search::run(&config, &options).await,
        Command::Status(options) => status::run(&config, &options).await,
        Command::History(options) => history::run(&config, options).await,
        Command::Watch(options) => watch::run(&config, &options).await,
        Command::Pin(options) => pin::run(&config.path()?, &options).await,
        Command::Accept { skills } => remote::apply(&config, &ControlRequest::Accept(skills)).await,
        Command::Silence(options) => silence::run(&config, options).await,
        Command::AlertTest => alert_test::run(&config.path()?).await,
        Command::Schema { kind } => {
            style::print_json(&kind.schema())?;
            Ok(Exit::Success)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "skillwatch", &mut script);
            anstream::print!("{}", String::from_utf8(script)?);
            Ok(Exit::Success)
        }
        Command::Man { folder } => {
            clap_mangen::generate_to(Cli::command(), folder)?;
            Ok(Exit::Success)
        }
        // `main` handles this one before it starts a runtime.
        Command::Reap => Ok(Exit::Success),
    }
}

/// Reports the error that ended a command. The daemon logs it, so that it has the same format as
/// its other output.
fn print_error(error: &anyhow::Error, role: ProcessRole) {
    let Some(invalid) = error.downcast_ref::<InvalidConfig>() else {
        match role {
            ProcessRole::Daemon => tracing::error!("{error:#}"),
            ProcessRole::Command => {
                anstream::eprintln!("{} {error:#}", style::paint(style::BAD, "error:"));
            }
        }
        return;
    };
    for problem in &invalid.0 {
        match role {
            ProcessRole::Daemon => tracing::error!("{problem}"),
            ProcessRole::Command => anstream::eprintln!("{}", validate::format_problem(problem)),
        }
    }
}

fn exit_for(error: &anyhow::Error) -> Exit {
    if error.is::<daemon::Crashed>() {
        Exit::Failed
    } else if error.is::<control::Unreachable>() {
        Exit::Inconclusive
    } else {
        Exit::Usage
    }
}

/// Raises the soft limit as far as the hard limit allows. A failure is ignored, since a small
/// config works with any limit.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED_OPEN_FILES);
    if current.is_some_and(|current| current < wanted) {
        let raised = Rlimit {
            current: Some(wanted),
            maximum,
        };
        let _ = setrlimit(Resource::Nofile, raised);
    }
}
