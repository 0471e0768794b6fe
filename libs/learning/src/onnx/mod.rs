//! Writing a [`DualNetwork`] as an ONNX file, and reading it back. The file is one graph with both
//! networks, the fusion layer and the softmax.

mod proto;

use dunlin_policy::ACTIONS;
use dunlin_policy::features::{CONTRACT, CONTRACT_KEY, FEATURES, INPUT, OUTPUT};
use ndarray::{Array, Array2, Dimension};
use prost::Message;

use self::proto::Graph;
use crate::dual::{self, DualNetwork, INPUTS, NODES};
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
    let gathered = graph.gather("gathered", (0..NODES).flat_map(dual::input_columns));
    let inputs = graph.reshape(gathered, INPUTS, "views");
    let good = graph.network("good", &model.good, &inputs);
    let bad = graph.network("bad", &model.bad, &inputs);
    let both = graph.operation("Concat", vec![good, bad], "both".into());
    let both = graph.reshape(both, 2 * NODES, "logits");
    let by_rule = graph.gather("by_rule", dual::rule_columns());
    let both = graph.operation("Concat", vec![both, by_rule], "opinions".into());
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

/// Reads the weights from a file that [`export`] wrote. Returns `None` for any other file.
pub fn import(file: &[u8]) -> Option<DualNetwork> {
    let graph = proto::Model::decode(file).ok()?.graph?;
    let good = import_network(&graph, "good")?;
    let bad = import_network(&graph, "bad")?;
    // This entry of the fusion layer is the factor of the bad network's logit for waiting.
    let lambda = -*floats(&graph, "fusion")?.get(ACTIONS)?;
    Some(DualNetwork { good, bad, lambda })
}

fn import_network(graph: &Graph, name: &str) -> Option<Network> {
    let mut layers = Vec::new();
    for (depth, &[inputs, outputs]) in DualNetwork::WIDTHS.array_windows().enumerate() {
        let weights = floats(graph, &format!("{name}.{depth}.weights"))?;
        let weights = Array2::from_shape_vec((inputs, outputs), weights.to_vec()).ok()?;
        let bias = floats(graph, &format!("{name}.{depth}.bias"))?;
        if bias.len() != outputs {
            return None;
        }
        layers.push(Layer { weights, bias: bias.to_vec().into() });
    }
    Some(Network { layers })
}

/// The values of the constant with this name.
fn floats<'a>(graph: &'a Graph, name: &str) -> Option<&'a [f32]> {
    Some(&graph.initializer.iter().find(|tensor| tensor.name == name)?.float_data)
}

/// Each of these methods adds a value to the graph, and returns that value's name.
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

    /// Takes these columns of the features.
    fn gather(&mut self, output: &str, columns: impl Iterator<Item = usize>) -> String {
        let columns = columns.map(|column| column as i64).collect();
        let columns = self.integers(&format!("{output}.columns"), columns);
        self.operation("Gather", vec![INPUT.into(), columns], output.into())
    }

    /// Reshapes a value into rows of `width` numbers.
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

/// Declares an input or an output that has any number of rows, each of `width` floats.
fn rows_of(name: &str, width: usize) -> proto::ValueInfo {
    let dim = vec![
        proto::Dimension { dim_value: None, dim_param: Some("rows".into()) },
        proto::Dimension { dim_value: Some(width as i64), dim_param: None },
    ];
    let tensor = proto::TensorType { elem_type: proto::FLOAT, shape: Some(proto::Shape { dim }) };
    proto::ValueInfo { name: name.into(), r#type: Some(proto::Type { tensor_type: Some(tensor) }) }
}
