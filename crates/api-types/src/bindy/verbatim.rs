//! Pieces of Kubernetes' own kinds inside a spec.

use std::borrow::Cow;
use std::marker::PhantomData;

use schemars::transform::transform_subschemas;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A `T` exactly as the user wrote it. The API server has checked it against `T`'s schema, and it is handed on
/// without a round trip through `T`, which would respell quantities.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Verbatim<T> {
    /// Its fields.
    pub fields: Map<String, Value>,
    #[serde(skip)]
    shape: PhantomData<T>,
}

impl<T> Verbatim<T> {
    /// One of its string fields.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }
}

impl<T: JsonSchema> JsonSchema for Verbatim<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    // Kubernetes documents these types itself, and their descriptions would be most of the CRD.
    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        fn undescribe(schema: &mut Schema) {
            schema.remove("description");
            transform_subschemas(&mut undescribe, schema);
        }
        let mut schema = T::json_schema(generator);
        undescribe(&mut schema);
        schema
    }
}
