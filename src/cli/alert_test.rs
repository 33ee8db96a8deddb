//! `skillwatch alert-test`.

use std::path::Path;
use std::sync::Arc;

use anstream::println;
use anyhow::anyhow;

use super::look::{self, paint};
use super::{Exit, load_settings};
use crate::alert::{Mail, Route};

pub async fn run(config: &Path) -> anyhow::Result<Exit> {
    let (settings, redactor) = load_settings(config)?;
    let route = Route::new(&settings, Arc::new(redactor)).map_err(|why| anyhow!(why))?;
    let mail = Mail {
        id: Mail::new_id(),
        at: chrono::Utc::now().timestamp_millis(),
        subject: "[skillwatch] test mail".into(),
        text: "Someone ran `skillwatch alert-test`. Alerts will reach you as this mail did.\n".into(),
    };
    let server = route.redactor.line(&format!("{}:{}", route.smtp.host, route.smtp.port()), 200);
    let mut exit = Exit::Fine;
    for recipient in &route.to {
        match route.send(&mail, recipient).await {
            Ok(answer) => {
                println!("{} to {}; {server} answered: {answer}", paint(look::GOOD, "✓ sent"), recipient.email)
            }
            Err(error) => {
                println!("{} to {} through {server}: {error}", paint(look::BAD, "✗ not sent"), recipient.email);
                exit = Exit::Failed;
            }
        }
    }
    Ok(exit)
}
