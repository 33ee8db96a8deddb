//! The real binary against real parts. Run with `scripts/test`, which installs them.

mod checks;
mod commands;
mod config;
mod daemon;
mod http;
mod mail;
mod main_job;
mod mcp;
mod nats;
mod processes;
mod secrets;
mod support;
mod systemd;
