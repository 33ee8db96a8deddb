//! The subcommands and global options, as clap parses them.
//!
//! Doc comments on these types are the text of `--help` and of the man pages, so they are written
//! for users. A subcommand's own options are in its module. Nothing is run from here.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::{
    gateway, history, init, login, logs, params, pin, probe, search, silence, status, validate,
    watch,
};
use crate::schemas::PublishedSchema;
use crate::transport::reaper;

/// Keeps AI agents away from broken tools.
///
/// skillwatch probes the tools that agents call, which it calls skills: MCP tools, HTTP endpoints,
/// commands and NATS services. It publishes whether each is normal, degraded or faulty, so that a
/// router (the code that picks a tool for an agent) can avoid the broken ones.
#[derive(Parser)]
#[command(
    version,
    after_help = "New here? Try `skillwatch demo`, then `skillwatch init`."
)]
pub(crate) struct Cli {
    /// The config file [default: ./skillwatch.yaml, else /etc/skillwatch/skillwatch.yaml]
    #[arg(
        long,
        short,
        global = true,
        env = "SKILLWATCH_CONFIG",
        value_name = "FILE",
        help_heading = "Global options"
    )]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub logs: logs::LogOptions,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Watch example skills break and recover; needs no config and no network
    Demo {
        /// Keep running afterwards with two skills broken, so that you can explore the status page
        #[arg(long)]
        stay: bool,
    },

    /// Write a starter config with comments; never overwrites a file
    #[command(after_long_help = "Examples:
  skillwatch init                   # start from an example skill
  skillwatch init --from .mcp.json  # monitor the servers of an MCP client")]
    Init(init::InitOptions),

    /// Check the config and probe files for mistakes, without calling any skill
    ///
    /// Also estimates how many calls a day the config will make.
    #[command(after_long_help = "Examples:
  skillwatch validate
  skillwatch validate --config staging.yaml --strict")]
    Validate(validate::ValidateOptions),

    /// Call skills once, now, and explain the results
    ///
    /// This needs no daemon. The exit code is 1 if a skill failed or drifted (changed from what was
    /// pinned), and otherwise 3 if a result was inconclusive or every skill was skipped.
    #[command(after_long_help = "Examples:
  skillwatch probe                         # every skill in the config
  skillwatch probe -v orders               # one skill, with its output
  skillwatch probe --tag billing --quiet   # some skills, and only what is wrong
  skillwatch probe -- uvx mcp-server-time  # an MCP server, with no config")]
    Probe(Box<probe::ProbeOptions>),

    /// Ask for the parameters that skills still need, try them, and save those that work
    ///
    /// They go into the config or the skill's probe file, whose comments are kept. A value that you
    /// give once is tried for every skill of the same source that needs it. Only skills that are
    /// known to read are called.
    #[command(after_long_help = "Examples:
  skillwatch params             # every skill that needs parameters
  skillwatch params crm/search  # one skill, even if it only answers with nothing")]
    Params(params::ParamsOptions),

    /// Log in to an MCP server with OAuth, as a person
    ///
    /// It prints an address to open in a browser, and waits. The login is stored, and is renewed
    /// for as long as the server allows. A running daemon starts to use it by itself.
    #[command(after_long_help = "Examples:
  skillwatch login linear                       # a server in the config
  skillwatch login linear --no-browser          # over SSH
  skillwatch login linear --from .mcp.json      # a server of an MCP client
  skillwatch login https://mcp.example.com/mcp  # any server")]
    Login(login::LoginOptions),

    /// Delete the stored login to an MCP server, and have its tokens revoked
    Logout(login::ServerChoice),

    /// Run the daemon, which probes skills on a schedule, publishes their status and sends alerts
    ///
    /// It stays in the foreground. SIGHUP reloads the config, and SIGTERM or Ctrl-C stops it.
    #[command(after_long_help = "Examples:
  skillwatch run
  skillwatch run --config staging.yaml --log-format json")]
    Run,

    /// Serve the skills as one MCP server, which keeps an agent away from the broken ones
    ///
    /// It needs no daemon, and follows the status that one publishes if there is any. SIGHUP
    /// reloads the config.
    #[command(after_long_help = "Examples:
  skillwatch gateway install .mcp.json        # put it in front of a client's servers
  skillwatch gateway                          # serve the config's skills on stdio
  skillwatch gateway --from .mcp.json         # serve a client's servers, with no config
  skillwatch gateway --listen 127.0.0.1:9471  # serve HTTP at /mcp")]
    Gateway(gateway::GatewayOptions),

    /// Find the skills that fit a request, or test where requests go
    ///
    /// It needs no daemon, and calls no skill. If a daemon is running, faulty skills are left out.
    /// The exit code is 1 if a case of --test misses.
    #[command(after_long_help = "Examples:
  skillwatch search where is my parcel
  skillwatch search --from .mcp.json take a screenshot
  skillwatch search --test routing-tests.yaml --junit routing.xml")]
    Search(search::SearchOptions),

    /// Show the current status of each skill, from the running daemon
    #[command(after_long_help = "Examples:
  skillwatch status                           # what needs attention, and the rest in short
  skillwatch status orders                    # one skill in detail
  skillwatch status --server crm --all        # every skill of one server
  skillwatch status --status faulty,degraded  # only these")]
    Status(status::StatusOptions),

    /// Show a skill's availability, latency, incidents and drift over time
    #[command(after_long_help = "Examples:
  skillwatch history orders --since 7d
  skillwatch history orders --probes --csv")]
    History(history::HistoryOptions),

    /// Print status changes as they are published on NATS, which is what a router sees
    #[command(after_long_help = "Examples:
  skillwatch watch
  skillwatch watch --url nats://127.0.0.1:4222 --json")]
    Watch(watch::WatchOptions),

    /// Record each skill's schemas and replies in skillwatch.lock, so that changes are reported
    ///
    /// From then on, `probe` and the daemon compare each skill with its record (its pin), and
    /// report differences as drift. Each skill is called several times, to find the values that
    /// vary, such as timestamps. Those are masked: left out of the comparison.
    #[command(after_long_help = "Examples:
  skillwatch pin         # every skill
  skillwatch pin orders  # one skill, after an intended change")]
    Pin(pin::PinOptions),

    /// Tell the daemon that a change in a skill (a drift) is intended
    ///
    /// This also clears a `roll_back` verdict on a gray (canary) version, a reported shift in
    /// routing, or a workflow's failed cleanup. For a pinned skill that has drifted, run
    /// `skillwatch pin` instead.
    #[command(after_long_help = "Examples:
  skillwatch accept orders
  skillwatch accept 'github/*'")]
    Accept {
        /// Skill names, server names, or patterns with *
        #[arg(value_name = "SKILL", required = true)]
        skills: Vec<String>,
    },

    /// Mute the alerts of some skills for a time; routers still see their status
    #[command(after_long_help = "Examples:
  skillwatch silence orders --for 30m -m upgrading
  skillwatch silence --list
  skillwatch silence --expire 1")]
    Silence(silence::SilenceOptions),

    /// Send a test alert to every mail address and webhook, and show whether each was accepted
    AlertTest,

    /// Print the JSON Schema of a config file or of a published message
    Schema {
        /// The file or message to describe
        #[arg(value_name = "KIND")]
        kind: PublishedSchema,
    },

    /// Print a tab-completion script for a shell
    Completions {
        /// The shell that will load the script
        shell: clap_complete::Shell,
    },

    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },

    // The helper process that kills our children if we die. See `transport::reaper`.
    #[command(name = reaper::REAPER_COMMAND, hide = true)]
    Reap,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_example_in_the_help_parses() {
        let mut examples = 0;
        for command in Cli::command().get_subcommands() {
            let Some(help) = command.get_after_long_help() else {
                continue;
            };
            for line in help.to_string().lines().skip(1) {
                let words = line.split_whitespace().take_while(|word| *word != "#");
                assert!(Cli::try_parse_from(words).is_ok(), "{line}");
                examples += 1;
            }
        }
        assert!(examples > 0);
    }
}
