//! The real binary against real parts. Run with `scripts/test`, which installs them.

mod budget;
mod cases;
mod checks;
mod commands;
mod config;
mod daemon;
mod detection;
mod discovery;
mod docs;
mod drift;
mod http;
mod mail;
mod main_job;
mod mcp;
mod mcp_http;
mod nats;
mod oauth;
mod openapi;
mod own_faults;
mod processes;
mod published;
mod releases;
mod reports;
mod secrets;
mod support;
mod systemd;
