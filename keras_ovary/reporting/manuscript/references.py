"""The works that generated sentences cite, in Vancouver style."""

REFERENCES = {
    "brown2001": "Brown LD, Cai TT, DasGupta A. Interval estimation for a binomial proportion. "
    "Stat Sci. 2001;16(2):101–133. doi:10.1214/ss/1009213286",
    "collins2024": "Collins GS, Moons KGM, Dhiman P, et al. TRIPOD+AI statement: updated guidance for reporting "
    "clinical prediction models that use regression or machine learning methods. "
    "BMJ. 2024;385:e078378. doi:10.1136/bmj-2023-078378",
    "delong1988": "DeLong ER, DeLong DM, Clarke-Pearson DL. Comparing the areas under two or more correlated receiver "
    "operating characteristic curves: a nonparametric approach. Biometrics. 1988;44(3):837–845. doi:10.2307/2531595",
    "firth1993": "Firth D. Bias reduction of maximum likelihood estimates. "
    "Biometrika. 1993;80(1):27–38. doi:10.1093/biomet/80.1.27",
    "mcnemar1947": "McNemar Q. Note on the sampling error of the difference between correlated proportions or "
    "percentages. Psychometrika. 1947;12(2):153–157. doi:10.1007/BF02295996",
    "obuchowski1997": "Obuchowski NA. Nonparametric analysis of clustered ROC curve data. "
    "Biometrics. 1997;53(2):567–578. doi:10.2307/2533958",
    "rao1984": "Rao JNK, Scott AJ. On chi-squared tests for multiway contingency tables with cell proportions "
    "estimated from survey data. Ann Stat. 1984;12(1):46–60. doi:10.1214/aos/1176346391",
    "riley2019": "Riley RD, Snell KIE, Ensor J, et al. Minimum sample size for developing a multivariable prediction "
    "model: part II – binary and time-to-event outcomes. Stat Med. 2019;38(7):1276–1296. doi:10.1002/sim.7992",
    "riley2021": "Riley RD, Debray TPA, Collins GS, et al. Minimum sample size for external validation of a clinical "
    "prediction model with a binary outcome. Stat Med. 2021;40(19):4230–4251. doi:10.1002/sim.9025",
    "rubin1981": "Rubin DB. The Bayesian bootstrap. Ann Stat. 1981;9(1):130–134. doi:10.1214/aos/1176345338",
    "tejani2024": "Tejani AS, et al. Checklist for Artificial Intelligence in Medical Imaging (CLAIM): 2024 update. "
    "Radiol Artif Intell. 2024;6(4):e240300. doi:10.1148/ryai.240300",
    "vancalster2019": "Van Calster B, McLernon DJ, van Smeden M, Wynants L, Steyerberg EW. Calibration: the Achilles "
    "heel of predictive analytics. BMC Med. 2019;17(1):230. doi:10.1186/s12916-019-1466-7",
    "vickers2006": "Vickers AJ, Elkin EB. Decision curve analysis: a novel method for evaluating prediction models. "
    "Med Decis Making. 2006;26(6):565–574. doi:10.1177/0272989X06295361",
}
