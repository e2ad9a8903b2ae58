//! A controller's metrics, as Prometheus would read them.

use std::fmt;

/// One scrape. It prints as the text that was served.
#[derive(Clone, Debug)]
pub struct Metrics(pub(super) String);

impl Metrics {
    /// The values of the samples with this name that have at least these labels.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ',']
                    .iter()
                    .any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
            };
            ((series.is_empty() || series.starts_with('{')) && labels.iter().all(has))
                .then(|| value.parse().ok())?
        };
        self.0.lines().filter_map(value).collect()
    }

    /// The sum of [`Metrics::values`]; zero if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.values(name, labels).iter().fold(0.0, |sum, value| sum + value)
    }

    /// The text that was served.
    pub fn text(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
