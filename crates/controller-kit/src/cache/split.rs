//! Cuts a list into its items while it arrives, so that no more than one whole object is ever in memory.

/// A scanner for `{"items": [{…}, {…}], …}`.
#[derive(Default)]
pub(super) struct Splitter {
    depth: u32,
    in_string: bool,
    escaped: bool,
    in_items: bool,
    item: Vec<u8>,
    /// The list with its items left out.
    pub rest: Vec<u8>,
}

impl Splitter {
    pub fn push(&mut self, chunk: &[u8], mut found: impl FnMut(&[u8])) {
        for &byte in chunk {
            let before = self.depth;
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (_, b'"') => self.in_string = !self.in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            match (before, self.depth) {
                (1, 2) | (2, 1) => {
                    self.in_items = byte == b'[';
                    self.rest.push(byte);
                }
                _ if !self.in_items => self.rest.push(byte),
                (2, 2) => {}
                (3, 2) => {
                    self.item.push(byte);
                    found(&self.item);
                    self.item.clear();
                }
                _ => self.item.push(byte),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    proptest! {
        #[test]
        fn items_survive_any_text_and_any_chunking(texts in prop::collection::vec(r#"[\[\]{}"\\,a é]{0,8}"#, 0..5), size in 1usize..20) {
            let items: Vec<Value> = texts.iter().map(|text| json!({text: [text, {"a": []}]})).collect();
            let list = json!({"apiVersion": "[", "items": items, "metadata": {"resourceVersion": "7"}});
            let (mut splitter, mut found) = (Splitter::default(), Vec::new());
            for chunk in serde_json::to_vec_pretty(&list).unwrap().chunks(size) {
                splitter.push(chunk, |item| found.push(serde_json::from_slice::<Value>(item).unwrap()));
            }
            prop_assert_eq!(found, items);
            let rest: Value = serde_json::from_slice(&splitter.rest).unwrap();
            prop_assert_eq!(rest, json!({"apiVersion": "[", "items": [], "metadata": {"resourceVersion": "7"}}));
        }
    }
}
