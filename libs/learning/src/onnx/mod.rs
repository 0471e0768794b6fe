//! A [`DualNetwork`] as one ONNX graph: both networks, the fusion layer and the softmax.

mod proto;

use dunlin_policy::ACTIONS;
use dunlin_policy::features::{CONTRACT, CONTRACT_KEY, FEATURES, INPUT, OUTPUT};
use ndarray::{Array, Array2, Dimension};
use prost::Message;

use self::proto::Graph;
use crate::DualNetwork;
use crate::dual::{self, INPUTS, NODES, OUTPUTS};
use crate::network::{Layer, Network};

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;

pub fn export(model: &DualNetwork) -> Vec<u8> {
    let mut graph = Graph {
        name: "policy".into(),
        input: vec![rows_of(INPUT, FEATURES)],
        output: vec![rows_of(OUTPUT, ACTIONS)],
        ..Graph::default()
    };
    let columns =
        graph.integers("columns", dual::view_columns().map(|column| column as i64).collect());
    let gathered = graph.operation("Gather", vec![INPUT.into(), columns], "gathered".into());
    let views = graph.reshape(gathered, INPUTS, "views");
    let good = graph.network("good", &model.good, &views);
    let bad = graph.network("bad", &model.bad, &views);
    let both = graph.operation("Concat", vec![good, bad], "both".into());
    let both = graph.reshape(both, NODES * 2 * OUTPUTS, "logits");
    let fusion = graph.constant("fusion".into(), &model.fusion());
    let fused = graph.operation("Gemm", vec![both, fusion], "fused".into());
    graph.operation("Softmax", vec![fused], OUTPUT.into());

    let file = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "dunlin".into(),
        graph: Some(graph),
        opset_import: vec![proto::OperatorSet { version: OPSET }],
        metadata_props: vec![proto::Property {
            key: CONTRACT_KEY.into(),
            value: CONTRACT.to_string(),
        }],
    };
    file.encode_to_vec()
}

/// The weights in a file that [`export`] wrote. `None` for any other.
pub fn import(file: &[u8]) -> Option<DualNetwork> {
    let graph = proto::Model::decode(file).ok()?.graph?;
    let values = |name: String| {
        graph
            .initializer
            .iter()
            .find(|tensor| tensor.name == name)
            .map(|tensor| tensor.float_data.clone())
    };
    let network = |name: &str| {
        let layers =
            DualNetwork::WIDTHS.array_windows().enumerate().map(|(depth, &[inputs, outputs])| {
                let weights = Array2::from_shape_vec(
                    (inputs, outputs),
                    values(format!("{name}.{depth}.weights"))?,
                )
                .ok()?;
                let bias =
                    values(format!("{name}.{depth}.bias")).filter(|bias| bias.len() == outputs)?;
                Some(Layer { weights, bias: bias.into() })
            });
        layers.collect::<Option<_>>().map(|layers| Network { layers })
    };
    let lambda = -*values("fusion".into())?.get(OUTPUTS * ACTIONS)?;
    Some(DualNetwork { good: network("good")?, bad: network("bad")?, lambda })
}

/// Each method returns the name of the value that it adds.
impl Graph {
    fn network(&mut self, name: &str, network: &Network, input: &str) -> String {
        let mut value = input.to_owned();
        for (depth, layer) in network.layers.iter().enumerate() {
            if depth > 0 {
                value = self.operation("Relu", vec![value], format!("{name}.{depth}.input"));
            }
            let weights = self.constant(format!("{name}.{depth}.weights"), &layer.weights);
            let bias = self.constant(format!("{name}.{depth}.bias"), &layer.bias);
            value = self.operation(
                "Gemm",
                vec![value, weights, bias],
                format!("{name}.{depth}.output"),
            );
        }
        value
    }

    fn operation(&mut self, operator: &str, input: Vec<String>, output: String) -> String {
        let along_rows =
            proto::Attribute { name: "axis".into(), i: 1, r#type: proto::ATTRIBUTE_INT };
        let attribute =
            if ["Concat", "Gather"].contains(&operator) { vec![along_rows] } else { Vec::new() };
        self.node.push(proto::Node {
            input,
            output: vec![output.clone()],
            op_type: operator.into(),
            attribute,
        });
        output
    }

    /// Into rows of `width`.
    fn reshape(&mut self, input: String, width: usize, output: &str) -> String {
        let shape = self.integers(&format!("{output}.shape"), vec![-1, width as i64]);
        self.operation("Reshape", vec![input, shape], output.into())
    }

    fn integers(&mut self, name: &str, int64_data: Vec<i64>) -> String {
        let dims = vec![int64_data.len() as i64];
        self.initializer.push(proto::Tensor {
            dims,
            data_type: proto::INT64,
            int64_data,
            name: name.into(),
            ..Default::default()
        });
        name.into()
    }

    fn constant<D: Dimension>(&mut self, name: String, values: &Array<f32, D>) -> String {
        self.initializer.push(proto::Tensor {
            dims: values.shape().iter().map(|length| *length as i64).collect(),
            data_type: proto::FLOAT,
            float_data: values.iter().copied().collect(),
            name: name.clone(),
            ..proto::Tensor::default()
        });
        name
    }
}

/// Any number of rows of `width` floats.
fn rows_of(name: &str, width: usize) -> proto::ValueInfo {
    let dim = vec![
        proto::Dimension { dim_value: None, dim_param: Some("rows".into()) },
        proto::Dimension { dim_value: Some(width as i64), dim_param: None },
    ];
    let tensor = proto::TensorType { elem_type: proto::FLOAT, shape: Some(proto::Shape { dim }) };
    proto::ValueInfo { name: name.into(), r#type: Some(proto::Type { tensor_type: Some(tensor) }) }
}
