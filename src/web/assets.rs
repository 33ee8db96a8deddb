//! Serves the status page's files, which are compiled into the binary from `page/`.
//!
//! They are static and have no build step. The page gets all of its data from the JSON API.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::state::WebState;

struct StaticFile {
    url_path: &'static str,
    content_type: &'static str,
    body: &'static str,
}

/// Embeds the named files of `page/`, which are grouped by content type.
macro_rules! page_files {
    ($($content_type:literal: $($name:literal)*;)*) => {
        &[$($(StaticFile {
            url_path: concat!("/", $name),
            content_type: $content_type,
            body: include_str!(concat!("page/", $name)),
        },)*)*]
    };
}

const PAGE_FILES: &[StaticFile] = page_files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css" "overview.css" "panels.css" "skill.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8":
        "app.js" "charts.js" "contact.js" "dom.js" "format.js" "live.js" "overview.js" "panels.js"
        "parts.js" "place.js" "rows.js" "skill.js" "trouble.js";
};

/// One route for each file. index.html is served at `/`.
pub(crate) fn routes() -> Router<WebState> {
    let mut routes = Router::new();
    for file in PAGE_FILES {
        let path = file.url_path.trim_end_matches("index.html");
        routes = routes.route(path, get(([(CONTENT_TYPE, file.content_type)], file.body)));
    }
    routes
}
