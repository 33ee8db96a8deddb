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
        ..Mail::default()
    };
    let server = route.redactor.line(&format!("{}:{}", route.smtp.host, route.smtp.port()), 200);
    let mut exit = Exit::Fine;
    for copy in mail.copies(&settings.alerts.recipients()) {
        let recipient = &copy.recipient;
        match route.send(&copy).await {
            Ok(answer) => {
                println!("{} to {recipient}; {server} answered: {answer}", paint(look::GOOD, "✓ sent"))
            }
            Err(error) => {
                println!("{} to {recipient} through {server}: {error}", paint(look::BAD, "✗ not sent"));
                exit = Exit::Failed;
            }
        }
    }
    Ok(exit)
}
