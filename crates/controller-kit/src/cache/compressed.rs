//! How a cache holds an object's JSON. Objects of one kind are mostly alike, so each is compressed against a model.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use parking_lot::Mutex;

/// Shorter texts gain too little, and longer ones would make a model that is slow to compare with, so they are
/// compressed by themselves.
const SIZES: std::ops::RangeInclusive<usize> = 256..=32 << 10;
/// A text must shrink to this share of its size, or else it becomes the next model for texts of about its size.
const GAIN: usize = 2;

/// A text. Clones are cheap.
#[derive(Clone)]
pub(crate) enum Compressed {
    Plain(Arc<[u8]>),
    Like { model: Arc<[u8]>, difference: Arc<[u8]>, size: u32 },
}

/// Compresses the objects of one cache.
#[derive(Default)]
pub(crate) struct Compressor {
    /// By the logarithm of their size. A model lives as long as any text that rests on it, so a small text must not
    /// rest on a large one.
    models: Mutex<BTreeMap<u32, Arc<[u8]>>>,
}

impl Compressor {
    pub fn compress(&self, text: &[u8]) -> Compressed {
        if !SIZES.contains(&text.len()) {
            let alone =
                (text.len() > *SIZES.end()).then(|| Compressed::like(text, &Arc::default()));
            return alone.flatten().unwrap_or_else(|| Compressed::Plain(text.into()));
        }
        let (mut models, size) = (self.models.lock(), text.len().ilog2());
        models.get(&size).and_then(|model| Compressed::like(text, model)).unwrap_or_else(|| {
            let model = Arc::<[u8]>::from(text);
            models.insert(size, model.clone());
            Compressed::Plain(model)
        })
    }
}

impl Compressed {
    fn like(text: &[u8], model: &Arc<[u8]>) -> Option<Self> {
        let (difference, size) = (compress_with_dict(text, model), text.len() as u32);
        (difference.len() * GAIN <= text.len()).then(|| Self::Like {
            model: model.clone(),
            difference: difference.into(),
            size,
        })
    }

    pub fn text(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::Like { model, difference, size } => {
                decompress_with_dict(difference, *size as usize, model).unwrap_or_default().into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_text_like_the_last_is_held_as_its_difference() {
        let mut random = fastrand::Rng::with_seed(1);
        let shared: String = (0..2000).map(|_| random.alphanumeric()).collect();
        let compressor = Compressor::default();
        assert!(matches!(
            compressor.compress(format!("a{shared}").as_bytes()),
            Compressed::Plain(_)
        ));
        let second = compressor.compress(format!("b{shared}").as_bytes());
        assert!(matches!(second, Compressed::Like { difference, .. } if difference.len() < 50));
    }

    #[test]
    fn large_texts_in_between_leave_the_small_ones_their_model() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |size| Vec::from_iter((0..size).map(|_| random.u8(..)));
        let (compressor, small) = (Compressor::default(), text(700));
        compressor.compress(&small);
        compressor.compress(&text(9000));
        let again = compressor.compress(&small);
        assert!(matches!(again, Compressed::Like { model, .. } if *model == *small));
    }

    #[test]
    fn a_large_text_is_compressed_by_itself() {
        let text = "replicas: 1\n".repeat(75_000);
        let large = Compressor::default().compress(text.as_bytes());
        assert!(matches!(&large, Compressed::Like { difference, .. } if difference.len() < 10_000));
        assert_eq!(&*large.text(), text.as_bytes());
    }

    proptest! {
        #[test]
        fn every_text_comes_back_whatever_was_compressed_after_it(
            parts in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..400), 4),
            recipes in prop::collection::vec(prop::collection::vec(0..4usize, 0..8), 1..12),
        ) {
            let compressor = Compressor::default();
            let text = |recipe: &Vec<usize>| recipe.iter().flat_map(|part| parts[*part].clone()).collect();
            let texts: Vec<Vec<u8>> = recipes.iter().map(text).collect();
            let compressed: Vec<Compressed> = texts.iter().map(|text| compressor.compress(text)).collect();
            for (text, compressed) in texts.iter().zip(compressed) {
                prop_assert_eq!(&*compressed.text(), &text[..]);
            }
        }
    }
}
