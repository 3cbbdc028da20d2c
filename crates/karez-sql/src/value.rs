//! An expression with its Hive type, and the way to run a closure over whole columns as one.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, binary_expr,
    cast, lit,
};

use crate::error::Result;

/// All coercion is spelled out while binding, so DataFusion's own rules never come into play.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Value {
    pub expr: Expr,
    pub data_type: DataType,
}

impl Value {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { data_type: value.data_type(), expr: lit(value) }
    }

    pub fn text(text: &str) -> Self {
        Self::literal(ScalarValue::Utf8View(Some(text.into())))
    }

    pub fn null(data_type: &DataType) -> Result<Self> {
        Ok(Self::literal(ScalarValue::try_new_null(data_type)?))
    }

    pub fn column(name: &str, data_type: DataType) -> Self {
        Self::new(Expr::Column(Column::new_unqualified(name)), data_type)
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        if let Expr::Literal(value, _) = &self.expr { Some(value) } else { None }
    }

    pub fn is_text(&self) -> bool {
        self.data_type.is_string()
    }

    pub fn test_null(self) -> Self {
        Self::boolean(self.expr.is_null())
    }

    /// Arrow's own cast, for where it can neither fail nor differ from Hive's.
    pub fn widen(self, to: &DataType) -> Self {
        if self.data_type == *to { self } else { Self::new(cast(self.expr, to.clone()), to.clone()) }
    }

    pub fn operate(self, operator: Operator, right: Self, result: DataType) -> Self {
        Self::new(binary_expr(self.expr, operator, right.expr), result)
    }

    /// Calls one of DataFusion's functions, whose result may come in a sibling of `result`.
    pub fn call(function: Arc<ScalarUDF>, arguments: Vec<Self>, result: DataType) -> Self {
        Self::new(cast(function.call(arguments.into_iter().map(|value| value.expr).collect()), result.clone()), result)
    }

    /// `name` must tell apart any two closures that can see the same arguments in one statement.
    /// Constant arguments give a constant, which keeps conditions usable for pruning.
    pub fn kernel(
        name: impl Into<String>,
        arguments: Vec<Self>,
        result: DataType,
        run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let constants: Option<Vec<ArrayRef>> =
            arguments.iter().map(|value| value.constant()?.to_array().ok()).collect();
        // A failure waits for the run: the branch may never be taken.
        if let Some(value) = constants.and_then(|columns| ScalarValue::try_from_array(&run(&columns).ok()?, 0).ok()) {
            return Self::literal(value);
        }
        let (exprs, types) = arguments.into_iter().map(|value| (value.expr, value.data_type)).unzip();
        let signature = Signature::exact(types, Volatility::Immutable);
        let kernel = Kernel { name: name.into(), signature, result: result.clone(), run: Box::new(run) };
        Self::new(ScalarUDF::new_from_impl(kernel).call(exprs), result)
    }
}

type Run = Box<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

struct Kernel {
    name: String,
    signature: Signature,
    result: DataType,
    run: Run,
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.signature, &self.result) == (&other.name, &other.signature, &other.result)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let result = (self.run)(&ColumnarValue::values_to_arrays(&call.args)?)?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar);
        }
        Ok(ColumnarValue::Array(result))
    }
}
