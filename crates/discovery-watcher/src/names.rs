//! The forms that Kubernetes allows for names.

/// Whether `text` can name a Namespace.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text)
}

/// Whether `text` can name a Secret or a custom object.
pub fn is_object_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_word)
}

fn is_word(text: &str) -> bool {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}
