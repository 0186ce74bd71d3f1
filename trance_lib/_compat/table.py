"""From what was released to where it is now. Paths start inside the package."""

# An old module, and the one that stands in for it.
MOVED = {
    "activations": "models.activations",
    "auditing.readings": "auditing._scan",
    "bessel": "views.bessel",
    "bottleneck": "concepts.bottleneck",
    "counting": "concepts.counting",
    "distortions": "experiments.distortions",
    "execution": "batch.execution",
    "experiments.evidence": "experiments.shortcut",
    "files": "_utils.files",
    "findings": "concepts.summary",
    "importance.evidence": "importance.inputs",
    "memory": "_utils.memory",
    "mmd_critic": "concepts.mmd_critic",
    "new_head": "models.new_head",
    "probabilities": "models.probabilities",
    "profiles": "batch.profiles",
    "progress": "_utils.progress",
    "prototypes": "concepts.prototypes",
    "provenance": "study.provenance",
    "published": "experiments.published",
    "reducers.operand": "reducers.products",
    "reproduce": "batch.reproduce",
    "samplers": "concepts.samplers",
    "series": "batch.series",
    "shortcut": "auditing.marks",
    "subconcepts": "concepts.subconcepts",
    "survey": "concepts.sample",
    "wording": "_utils.messages",
}

# A module of today, and the names that it or the module that it stands in for once had.
RENAMED = {
    "auditing._scan": {"Readings": "_compat.auditing:Readings"},
    "auditing.pixel_tests": {"run_pixel_test": "auditing._proof:run_pixel_test"},
    "auditing.refitting": {name: f"_compat.refitting:{name}" for name in ("PENALTY", "DOUBT", "Effects", "refit")},
    "auditing.regions": {name: f"_compat.auditing:{name}" for name in ("SHIFTS", "elsewhere", "pasted")},
    "auditing.scanning": {
        name: f"_compat.auditing:{name}" for name in ("MOST_BYTES_KEPT", "MOST_IMAGES_KEPT", "Sample")
    },
    "auditing.repair": {
        **{name: f"auditing._verdict:{name}" for name in ("WITH", "WITHOUT", "HIDDEN", "PASTED")},
        "UNRELATED_IMAGES": "auditing._evidence:UNRELATED_IMAGES",
        "SUFFIXES": "models.saving:SUFFIXES",
        "checked_weights_file": "models.saving:checked_weights_file",
    },
    "batch.profiles": {"check_like": "_utils.settings:check_like"},
    "concepts.bottleneck": {"PATH_STEPS": "concepts.shares:PATH_STEPS", "ROWS_AT_ONCE": "concepts.shares:ROWS_AT_ONCE"},
    "concepts.sample": {
        "Collection": "concepts.sample:ImageSample",
        "Survey": "concepts.summary:Summary",
        "survey": "_compat.concepts:survey",
    },
    "concepts.summary": {"Findings": "_compat.concepts:Findings", "gather": "_compat.concepts:gather"},
    "experiments": {"Trial": "experiments.trial:HeldOutTrial"},
    "experiments.fitting": {"capped": "experiments.fitting:limit_images"},
    "experiments.sanity": {"evidence_maps": "experiments.sanity:weighted_maps"},
    "experiments.shortcut": {
        "ALIGNED_RANDOM": "experiments.fitting:ALIGNED_RANDOM",
        "EXTRAS": "experiments.fitting:VARIANTS",
        "NAMES": "experiments.fitting:METHODS_AND_VARIANTS",
        "SPARSE": "experiments.fitting:THREE_AT_A_POSITION",
        "deletion": "experiments.deletion:deletion",
    },
    "experiments.trial": {"Trial": "experiments.trial:HeldOutTrial"},
    "explainer": {"MAX_NAME_LENGTH": "_holder:MAX_NAME_LENGTH"},
    "images.tables": {"MAX_BYTES": "images.table_files:MAX_BYTES", "SUFFIXES": "images.table_files:SUFFIXES"},
    "importance": {"Evidence": "_compat.concepts:Evidence"},
    "importance.inputs": {"Evidence": "_compat.concepts:Evidence"},
    "models.activations": {"THUMBNAIL_SIZE": "models.photos:THUMBNAIL_SIZE"},
    "models.new_head": {"under": "models.new_head:rerun_head"},
    "models.zoo": {"WeightsUnavailable": "models.builders:WeightsUnavailable"},
    "notebook": {"Page": "_compat.notebook:Page"},
    "reducers.products": {"Operand": "reducers.products:ReusedMatrix"},
    "reducers.vae": {"NARROWEST": "reducers.vae_network:NARROWEST"},
    "report.audit_page": {name: f"_compat.auditing:{name}" for name in ("LARGE_LEAD", "needs_attention", "summary")},
    "storage": {
        "BUILT_IN": "reducers.registry:REDUCERS",
        "Stored": "_compat.concepts:Stored",
        "load": "_compat.concepts:load",
        "save": "_compat.concepts:save",
    },
    "study.datasets": {"cache_folder": "_utils.files:cache_folder", "class_of_folder": "_compat.study:class_of_folder"},
    "study.plan": {"Experiment": "experiments.registry:Experiment"},
    "study.runner": {"Study": "_compat.study:Study"},
    "study.tables": {"GROUPS": "_compat.study:GROUPS", "MOST_PANELS": "views.studies:MOST_PANELS"},
    "views.concepts": {"local_explanation": "views.local:local_explanation"},
    "views.export": {"save_table": "_utils.tables:save_table"},
}

# A module of today, and the properties that its classes once had, each with the function that gives it or,
# after a dot, the attribute that holds it now.
MEMBERS = {
    "auditing._scan": {
        **{f"Scan.{name}": f".finder.{name}" for name in ("last_layer", "detectors", "look")},
        **{f"Scan.{name}": f".data.{name}" for name in ("thumbnails", "paths", "name")},
        "Scan.images": ".data.sources",
    },
    "explainer": {"Explainer.findings": "_compat.concepts:findings_of"},
    "importance.inputs": {"ImportanceInputs.survey": "_compat.concepts:survey_of"},
}
