from jmstan.components.families.normal import Normal as Normal
from jmstan.components.mixing import log_spherical as log_spherical
from jmstan.components.mixing import mixing_scale as mixing_scale
