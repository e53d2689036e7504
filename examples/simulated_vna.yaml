# A network analyser with 16 points and a switch, for pyvisa-sim. The trace is a constant with noise.
#
#   csirig station vna TCPIP::vna::INSTR --visa-library simulated_vna.yaml@sim \
#       --switch TCPIP::switch::INSTR --antennas 4 --source replayed
spec: "1.1"
devices:
  analyser:
    eom: &newline
      TCPIP INSTR: {q: "\n", r: "\n"}
    error: &errors
      error_queue:
        - {q: "SYST:ERR?", default: '+0,"No error"', command_error: '-113,"Undefined header"'}
    dialogues:
      - {q: "*IDN?", r: "Simulated,VNA,0,1.0"}
      - {q: "*OPC?", r: "+1"}
      - {q: "*CLS"}
      - {q: "CALC1:PAR:MNUM 1"}
      - {q: "CALC1:PAR:MOD:EXT 'S21'"}
      - {q: "TRIG:SOUR IMM"}
      - {q: "SYST:CHAN:HOLD"}
      - {q: "SENS1:SWE:MODE SING"}
      - {q: "SENS1:CORR:STAT?", r: "0"}
      - {q: "SENS1:AVER OFF"}
      - {q: "FORM:DATA ASC"}
      - {q: "SENS1:FREQ:STAR?", r: "+2.595E9"}
      - {q: "SENS1:FREQ:STOP?", r: "+2.625E9"}
      - {q: "SENS1:SWE:POIN?", r: "+16"}
      - q: "CALC1:X?"
        r: >-
          2595e6, 2597e6, 2599e6, 2601e6, 2603e6, 2605e6, 2607e6, 2609e6,
          2611e6, 2613e6, 2615e6, 2617e6, 2619e6, 2621e6, 2623e6, 2625e6
      - {q: "CALC1:DATA? SDATA", r: "{RANDOM(0.0098, 0.0102, 32):.8f}"}
    properties:
      if_bandwidth:
        default: 1000.0
        getter: {q: "SENS1:BAND?", r: "{:.1f}"}
        setter: {q: "SENS1:BAND {:g}"}
        specs: {type: float, min: 1, max: 1000000}
      power:
        default: 0.0
        getter: {q: "SOUR1:POW?", r: "{:.1f}"}
        setter: {q: "SOUR1:POW {:g}"}
        specs: {type: float, min: -30, max: 10}
  switch:
    eom: *newline
    error: *errors
    dialogues:
      - {q: "*CLS"}
      - {q: "*OPC?", r: "1"}
      - {q: "ROUT:CLOS? (@1)", r: "0"}
      - {q: "ROUT:CLOS? (@2)", r: "0"}
      - {q: "ROUT:CLOS? (@3)", r: "0"}
      - {q: "ROUT:CLOS? (@4)", r: "0"}
    properties:
      port:
        default: 1
        getter: {q: "ROUT:CLOS?", r: "{:d}"}
        setter: {q: "ROUT:CLOS (@{:d})"}
        specs: {type: int, min: 1, max: 64}
resources:
  TCPIP::vna::INSTR: {device: analyser}
  TCPIP::switch::INSTR: {device: switch}
