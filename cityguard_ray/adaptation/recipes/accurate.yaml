# For a site with a thousand tracks or more: under half an hour on two cores with the smallest OSNet.
epochs: 30
