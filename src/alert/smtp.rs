//! One mail to one SMTP server.

use std::time::{Duration, SystemTime};

use lettre::address::Envelope;
use lettre::message::{Mailbox, Message};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

use super::Mail;
use crate::spec::{Smtp, SmtpTls};
use crate::text;

/// lettre's own timeout covers only the TCP connect.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SendError {
    pub message: String,
    /// The server refuses this mail or address for good. Anything else may pass, a wrong password included.
    pub is_final: bool,
}

fn passing(error: impl ToString) -> SendError {
    SendError { message: error.to_string(), is_final: false }
}

/// Gives the server's answer.
pub async fn send(smtp: &Smtp, mail: &Mail) -> Result<String, SendError> {
    let address = |text: &String| {
        text.parse::<Mailbox>().map_err(|error| SendError { message: error.to_string(), is_final: true })
    };
    let (from, recipient) = (&smtp.from.0, address(&mail.recipient)?);
    let to = mail.to.iter().map(address).collect::<Result<Vec<_>, _>>()?;
    let message = to
        .iter()
        .fold(Message::builder(), |message, to| message.to(to.clone()))
        .from(from.clone())
        .envelope(Envelope::new(Some(from.email.clone()), vec![recipient.email.clone()]).map_err(passing)?)
        .message_id(Some(format!("<{}@{}>", mail.id, from.email.domain())))
        .date(SystemTime::UNIX_EPOCH + Duration::from_millis(mail.at.unsigned_abs()))
        .subject(&mail.subject)
        .singlepart(lettre::message::SinglePart::plain(mail.text.clone()))
        .map_err(passing)?;
    let transport = transport(smtp)?;
    match tokio::time::timeout(EXCHANGE_LIMIT, transport.send(message)).await {
        Ok(Ok(answer)) => Ok(format!("{} {}", answer.code(), answer.message().collect::<Vec<_>>().join(" "))),
        Ok(Err(error)) => {
            let is_final = error.status().is_some_and(|code| (550..=554).contains(&u16::from(code)));
            Err(SendError { message: error.to_string(), is_final })
        }
        Err(_) => Err(passing(format!("no answer within {}; check `port` and `tls`", text::duration(EXCHANGE_LIMIT)))),
    }
}

fn transport(smtp: &Smtp) -> Result<AsyncSmtpTransport<Tokio1Executor>, SendError> {
    let parameters = || {
        let mut builder = TlsParameters::builder(smtp.host.clone());
        if let Some(path) = &smtp.ca_file {
            let pem =
                std::fs::read(path).map_err(|error| passing(format!("cannot read {}: {error}", path.display())))?;
            builder = builder.add_root_certificate(Certificate::from_pem(&pem).map_err(passing)?);
        }
        builder.build().map_err(passing)
    };
    let tls = match smtp.tls {
        SmtpTls::Starttls => Tls::Required(parameters()?),
        SmtpTls::Implicit => Tls::Wrapper(parameters()?),
        SmtpTls::None => Tls::None,
    };
    let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&smtp.host).port(smtp.port()).tls(tls);
    if let Some((user, password)) = smtp.username.clone().zip(smtp.password.clone()) {
        builder = builder.credentials(Credentials::new(user, password));
    }
    Ok(builder.build())
}
