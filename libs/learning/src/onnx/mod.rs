//! A [`DualNetwork`] as one ONNX graph: both networks, the fusion layer and the softmax.

mod proto;

use dunlin_policy::ACTIONS;
use dunlin_policy::features::{CONTRACT, CONTRACT_KEY, FEATURES, INPUT, OUTPUT};
use ndarray::{Array, Dimension};
use prost::Message;

use self::proto::Graph;
use crate::DualNetwork;
use crate::network::Network;

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;

pub fn export(model: &DualNetwork) -> Vec<u8> {
    let mut graph = Graph {
        name: "policy".into(),
        input: vec![rows_of(INPUT, FEATURES)],
        output: vec![rows_of(OUTPUT, ACTIONS)],
        ..Graph::default()
    };
    let good = graph.network("good", &model.good);
    let bad = graph.network("bad", &model.bad);
    let both = graph.operation("Concat", vec![good, bad], "both".into());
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

/// Each method returns the name of the value that it adds.
impl Graph {
    fn network(&mut self, name: &str, network: &Network) -> String {
        let mut value = INPUT.to_owned();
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
        let attribute = if operator == "Concat" { vec![along_rows] } else { Vec::new() };
        self.node.push(proto::Node {
            input,
            output: vec![output.clone()],
            op_type: operator.into(),
            attribute,
        });
        output
    }

    fn constant<D: Dimension>(&mut self, name: String, values: &Array<f32, D>) -> String {
        self.initializer.push(proto::Tensor {
            dims: values.shape().iter().map(|length| *length as i64).collect(),
            data_type: proto::FLOAT,
            float_data: values.iter().copied().collect(),
            name: name.clone(),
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
