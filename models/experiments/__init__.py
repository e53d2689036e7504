"""The paper's two experiments: other rooms, and people walking."""
