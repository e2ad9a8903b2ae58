//! The API server's address, from the endpoints of its Service.

use k8s_openapi::api::discovery::v1::EndpointSlice;

/// The URL of a ready endpoint. `current` is kept while it is one, since a change redeploys every agent.
pub fn choose(slices: &[EndpointSlice], current: Option<&str>) -> Option<String> {
    let ready: Vec<String> = slices.iter().flat_map(urls).collect();
    let kept = ready.iter().find(|url| Some(url.as_str()) == current);
    kept.or(ready.iter().min()).cloned()
}

fn urls(slice: &EndpointSlice) -> Vec<String> {
    let ports = slice.ports.as_deref().unwrap_or_default();
    let https = ports.iter().find(|port| port.name.as_deref() == Some("https")).or(ports.first());
    let Some(port) = https.and_then(|https| https.port) else { return Vec::new() };
    // An endpoint that does not say is to be taken as ready.
    let ready = slice
        .endpoints
        .iter()
        .filter(|e| e.conditions.as_ref().and_then(|c| c.ready).unwrap_or(true));
    let url = |host: &String| match host.contains(':') {
        true => format!("https://[{host}]:{port}"),
        false => format!("https://{host}:{port}"),
    };
    ready.flat_map(|endpoint| &endpoint.addresses).map(url).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice(endpoints: &[(&str, bool)]) -> [EndpointSlice; 1] {
        let endpoints: Vec<_> = endpoints
            .iter()
            .map(|(ip, ready)| json!({"addresses": [ip], "conditions": {"ready": ready}}))
            .collect();
        let ports = json!([{"name": "metrics", "port": 1}, {"name": "https", "port": 6443}]);
        [serde_json::from_value(
            json!({"addressType": "IPv4", "endpoints": endpoints, "ports": ports}),
        )
        .unwrap()]
    }

    #[test]
    fn the_current_endpoint_stays_while_it_is_ready() {
        let (first, second) = ("https://192.0.2.1:6443", "https://192.0.2.2:6443");
        let both = slice(&[("192.0.2.2", true), ("192.0.2.1", true)]);
        assert_eq!(choose(&both, None).as_deref(), Some(first));
        assert_eq!(choose(&both, Some(second)).as_deref(), Some(second));
        assert_eq!(
            choose(&slice(&[("192.0.2.2", false), ("192.0.2.1", true)]), Some(second)).as_deref(),
            Some(first)
        );
        assert_eq!(choose(&slice(&[("192.0.2.2", false)]), Some(second)), None);
    }

    #[test]
    fn ipv6_addresses_get_brackets() {
        assert_eq!(
            choose(&slice(&[("2001:db8::1", true)]), None).as_deref(),
            Some("https://[2001:db8::1]:6443")
        );
    }
}
